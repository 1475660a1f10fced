# Train a model, and keep its best and last checkpoints.
defaults: [/schema_task@_here_]

_target_: edgewise.tasks.train.run
name: train
