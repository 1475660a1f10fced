# What TensorRT 8.5 parses beyond 8.2. LayerNormalization only arrives in 8.6.
defaults:
  - tensorrt_8_2
  - _self_

static_shapes: false
extra_operators: [
  GridSample, HardSwish, MeanVarianceNormalization, Mod, NonMaxSuppression, NonZero, OneHot,
  RoiAlign, Shrink, Trilu, Xor,
]
