# A one-stage, anchor-free box detector on any timm backbone.
defaults: [/schema_dense@_here_]

_target_: edgewise.models.dense.build_dense
backbone: resnet18.a1_in1k
weights: pretrained  # pretrained, none, or a .safetensors file of the backbone
width: 64  # channels of the pyramid and the heads
frozen_stages: null  # null: 1 for a pretrained backbone on a CPU, else 0
fit_aspect: true  # shape the input like the training images; false: a square
nms_iou: 0.6
masks: false
keypoints: false
