# Report what is wrong with a data set, and whether the target can run the model.
defaults: [/schema_check@_here_]

_target_: edgewise.tasks.check.run
name: check
