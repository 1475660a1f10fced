# Time a loader with an empty training loop.
defaults: [/schema_bench@_here_]

_target_: edgewise.tasks.bench.run
name: bench
seconds: 3  # for each measurement
mask_stride: null  # also draw masks, this many times smaller than the image
