# @package _global_
# Train a small model for 60 steps with no download, to test a set-up.
image_size: 128
model:
  backbone: resnet10t
  weights: none
train:
  max_steps: 60
