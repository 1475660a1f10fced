# The same as coco, with dataset.root=s3://bucket/prefix.
defaults: [coco]
