# The paper's first search. Windows that do not overlap are its "half" data, and those that do its "full".
program: bearing.train
command:
  - ${env}
  - ${interpreter}
  - -m
  - ${program}
  - experiment=cwru_drive_end_10
  - augment.offsets=false
  - augment.speed=0
  - loader.epoch_size=null
  - ${args_no_hyphens}
metric: {name: val_loss, goal: minimize}
method: grid
parameters:
  model.learning_rate: {values: [0.0001, 0.0003, 0.001, 0.003]}
  window.overlap: {values: [0.0, 0.5]}
