# @package _global_
# A ResNet-50 detector at 512 px, for a Jetson Xavier.
defaults:
  - override /target: jetson_xavier

image_size: 512
model:
  backbone: resnet50.a1_in1k
  width: 128
train:
  lr: 0.002
  pretrained_lr_factor: 0.25
