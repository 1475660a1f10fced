# @package _global_
# torchvision's RetinaNet.
defaults: [faster_rcnn, _self_]

model:
  stages: 1
