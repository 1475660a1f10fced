# Label images and videos with a model, for correction in a labelling tool.
defaults: [/schema_label@_here_]

_target_: edgewise.tasks.label.run
name: label
