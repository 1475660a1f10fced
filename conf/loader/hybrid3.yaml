# Threads decode and transform into reused buffers.
defaults:
  - /schema_hybrid3@_here_
  - shared/options@_here_
  - _self_

_target_: edgewise.loaders.hybrid3.Hybrid3Loader
apply: opencv  # opencv, torch, or auto: torch on CUDA and OpenCV on a CPU
nvjpeg: false  # decode whole batches on the GPU
