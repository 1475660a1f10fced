# Score a checkpoint, a bundle, an endpoint or a COCO results file.
defaults: [/schema_eval@_here_]

_target_: edgewise.tasks.eval.run
name: eval
predictions: null  # a COCO results file to score in place of a model
max_detections: 100  # for each image
max_drop: 0.01  # how far a bundle may score below its checkpoint, on the data it was verified with
classes: null  # a classes_dict.json, for an endpoint that answers with bare probabilities
