# @package _global_
# A MobileNetV4 detector at 320 px, for a Jetson Nano.
defaults:
  - override /target: jetson_nano

image_size: 320
model:
  backbone: mobilenetv4_conv_small.e2400_r224_in1k
  width: 48
