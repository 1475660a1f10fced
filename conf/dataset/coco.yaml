# COCO annotations and their images, below dataset.root.
defaults: [/schema_coco@_here_]

_target_: edgewise.data.source.CocoSource
root: null
# These override what is found below the root. They are absolute, or relative to it.
train: {images: null, annotations: null}
val: {images: null, annotations: null}
box_format: auto  # auto, xywh, xyxy, xywh_fraction or xyxy_fraction
crowds: auto  # auto, keep or clear
