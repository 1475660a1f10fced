# Images with labels in COCO, VOC, YOLO or any other supported format.
defaults: [/schema_coco@_here_]

_target_: edgewise.data.sources.files.FileSource
keypoints: ${oc.select:model.keypoints,false}
