# Predict on images, and draw what was found.
defaults: [/schema_infer@_here_]

_target_: edgewise.tasks.infer.run
name: infer
source: null  # an image or a folder; null: a few validation images
threshold: 0.3  # the lowest score to keep
draw: true
