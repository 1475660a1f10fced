# @package _global_
# A few steps of a small model with no download, to try a set-up.
image_size: 128
model:
  backbone: resnet10t
  weights: none
train:
  max_steps: 60
