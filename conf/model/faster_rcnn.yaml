# @package _global_
# torchvision's Faster R-CNN.
defaults: [/schema_torchvision@model]

model:
  _target_: edgewise.models.torchvision.build_torchvision
  stages: 2
  masks: false
  keypoints: false
  backbone: null  # a timm model; null: torchvision's ResNet-50
  # With a null backbone: pretrained (on COCO), none, or a .pth or .safetensors file of the whole
  # model. With a timm backbone: that backbone's, as for model=dense.
  weights: pretrained
  width: 256  # channels of the pyramid
  proposals: 1000  # regions that the second stage looks at
  fit_aspect: true  # shape the input like the training images; false: a square

train:
  lr: 0.0005
  pretrained_lr_factor: 0.2
