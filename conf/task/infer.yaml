# Predict on images, and draw what was found.
defaults: [/schema_infer@_here_]

_target_: edgewise.tasks.infer.run
name: infer
source: null  # an image, folder, glob, video or s3:// prefix; null: a few validation images
threshold: null  # the lowest score to keep; null: a bundle's own for each class, or else 0.3
draw: true
classes: null  # a classes_dict.json, for an endpoint that answers with bare probabilities
