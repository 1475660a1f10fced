# @package _global_
# torchvision's Mask R-CNN.
defaults: [faster_rcnn, _self_]

model:
  masks: true
