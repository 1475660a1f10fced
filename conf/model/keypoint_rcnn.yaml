# @package _global_
# torchvision's Keypoint R-CNN.
defaults: [faster_rcnn, _self_]

model:
  keypoints: true
