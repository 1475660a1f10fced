# @package _global_
# torchvision's one-stage RetinaNet.
defaults: [faster_rcnn, _self_]

model:
  stages: 1
