# @package _global_
# The D-FINE detector, starting from its COCO weights. Needs the hub extra.
defaults: [/schema_dfine@model]

model:
  _target_: edgewise.models.hub.build_dfine

train:
  lr: 0.0005
  pretrained_lr_factor: 0.25
  weight_decay: 0.0001

augment:
  scale: 0.6
  shift: 0.1
