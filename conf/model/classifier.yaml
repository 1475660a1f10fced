# @package _global_
# An image classifier on any timm backbone.
defaults: [/schema_classifier@model]

model:
  _target_: edgewise.models.classifier.build_classifier

train:
  lr: 0.001
  pretrained_lr_factor: 0.25
