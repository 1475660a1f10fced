# Score a checkpoint, a bundle, an endpoint or a COCO results file.
defaults: [/schema_eval@_here_]

_target_: edgewise.tasks.eval.run
name: eval
predictions: null  # a COCO results file to score in place of a model
classes: null  # a classes_dict.json, for an endpoint that answers with bare probabilities
protocol: coco  # coco, voc, voc07 or proposals
max_detections: 100  # for each image
min_precision: null  # choose each class's threshold for this precision; null: for the best F1
baseline: null  # an earlier evaluation's folder to compare with
max_drop: 0.01  # the largest allowed loss against the baseline, or of a bundle against its checkpoint
fail_inconclusive: false  # exit 3 when there are too few images to tell
