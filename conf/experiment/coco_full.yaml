# @package _global_
# The long schedule for data of COCO's size, on GPUs.
image_size: 640
batch_size: 32
model:
  backbone: resnet50.a1_in1k
  width: 192
train:
  default_epochs: 100
  lr: 0.001
  pretrained_lr_factor: 0.25
  eval_every: 5
augment:
  scale: 1.0
  shift: 0.1
  colour: 0.4
  mosaic: 0.5
