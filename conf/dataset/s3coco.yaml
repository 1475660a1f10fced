# Another name for dataset=coco, for a dataset.root on S3.
defaults: [coco]
