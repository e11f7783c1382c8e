image:
  name: colour_recurrence
