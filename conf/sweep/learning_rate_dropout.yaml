# The paper's second search.
program: bearing.train
command:
  - ${env}
  - ${interpreter}
  - -m
  - ${program}
  - experiment=cwru_drive_end_10
  - ${args_no_hyphens}
metric: {name: val_loss, goal: minimize}
method: grid
parameters:
  model.learning_rate: {values: [0.0001, 0.0003, 0.001, 0.003]}
  model.dropout: {values: [0.0, 0.25, 0.5]}
