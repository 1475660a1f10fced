# Long-lived workers decode into shared memory; the device transforms.
defaults:
  - /schema_hybrid2@_here_
  - shared/options@_here_
  - _self_

_target_: edgewise.loaders.hybrid2.Hybrid2Loader
apply: auto  # opencv, torch, or auto: torch on CUDA and OpenCV on a CPU
slot_mb: 16  # at most; a larger decoded image goes by pipe
