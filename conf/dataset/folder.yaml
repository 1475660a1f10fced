# A folder of images for each class, below dataset.root.
defaults:
  - /schema_folder@_here_
  - shared/root@_here_
  - _self_

_target_: edgewise.data.files.FolderSource
train: {images: null}
val: {images: null}
