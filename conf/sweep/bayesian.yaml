program: bearing.train
command:
  - ${env}
  - ${interpreter}
  - -m
  - ${program}
  - experiment=cwru_drive_end_10
  - ${args_no_hyphens}
metric: {name: val_loss, goal: minimize}
method: bayes
run_cap: 20
parameters:
  model.learning_rate: {distribution: log_uniform_values, min: 0.00003, max: 0.003}
  model.dropout: {distribution: uniform, min: 0.0, max: 0.7}
early_terminate: {type: hyperband, min_iter: 3, eta: 2}
