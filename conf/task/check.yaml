# Report what is wrong with a data set, and whether the model fits the target.
defaults: [/schema_check@_here_]

_target_: edgewise.tasks.check.run
name: check
repair: false  # also write a repaired COCO copy of the labels
model: true  # also export the model untrained, and check it against the target
