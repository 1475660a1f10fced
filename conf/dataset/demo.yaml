# @package _global_
# Generated shapes with boxes, masks and keypoints.
defaults: [/schema_demo@dataset]

dataset:
  _target_: edgewise.data.demo.open_demo
  seed: 0
  train_images: 256
  val_images: 48

train:
  default_epochs: 3
