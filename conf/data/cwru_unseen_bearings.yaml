# Both sensors of 72 faulty files. Each has its own bearing's fault, and the one at the other end is healthy.
experiment: cwru_unseen_bearings
data:
  name: cwru
  select: {unseen_part: [train, test]}
  label: [sensor_fault]
  faults: [ball, inner, outer]
