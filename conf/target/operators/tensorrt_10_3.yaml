# What TensorRT 10.3 parses beyond 8.2, up to opset 17.
defaults:
  - tensorrt_8_5
  - _self_

extra_operators: [
  GridSample, HardSwish, IsInf, LayerNormalization, MeanVarianceNormalization, Mod,
  NonMaxSuppression, NonZero, OneHot, RoiAlign, Shrink, Trilu, Xor,
]
