# DataLoader workers decode; the device transforms.
defaults:
  - /schema_hybrid1@_here_
  - shared/options@_here_
  - _self_

_target_: edgewise.loaders.hybrid1.Hybrid1Loader
apply: auto  # opencv, torch, or auto: torch on CUDA and OpenCV on a CPU
