image:
  name: recurrence
