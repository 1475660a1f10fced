# COCO, VOC, YOLO or Ground Truth labels and their images, below dataset.root.
defaults:
  - /schema_coco@_here_
  - shared/root@_here_
  - _self_

_target_: edgewise.data.files.CocoSource
# These override what is found below the root. They are absolute, or relative to it.
train: {images: null, annotations: null}
val: {images: null, annotations: null}
box_format: auto  # auto, xywh, xyxy, xywh_fraction or xyxy_fraction
crowds: auto  # auto, keep or clear
size_mismatch: error  # error, rescale (the labels, to the image) or trust_image
keypoints: ${oc.select:model.keypoints,false}  # take person_keypoints_*.json before instances_*.json
label_attribute: null  # which job's labels, where a Ground Truth manifest has several
