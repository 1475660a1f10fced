# @package _global_
# A ResNet-50 detector at 640 px for 100 epochs, for data as large as COCO.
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
