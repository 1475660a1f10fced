# Predict on images, videos and cameras, and track and count the objects.
defaults: [/schema_infer@_here_]

_target_: edgewise.tasks.infer.run
name: infer
