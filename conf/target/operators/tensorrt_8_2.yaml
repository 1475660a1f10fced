# What TensorRT 8.2 parses, after onnx-tensorrt's operator table and changelog. Its
# NonMaxSuppression is experimental, and so left out.
static_shapes: true
max_top_k: 3839
resize_modes: [nearest, linear]
operators: [
  Abs, Acos, Acosh, Add, And, ArgMax, ArgMin, Asin, Asinh, Atan, Atanh, AveragePool,
  BatchNormalization, Cast, Ceil, Celu, Clip, Concat, Constant, ConstantOfShape, Conv,
  ConvTranspose, Cos, Cosh, CumSum, DepthToSpace, DequantizeLinear, Div, Dropout, Einsum, Elu,
  Equal, Erf, Exp, Expand, EyeLike, Flatten, Floor, Gather, GatherElements, GatherND, Gemm,
  GlobalAveragePool, GlobalLpPool, GlobalMaxPool, Greater, GreaterOrEqual, GRU, HardSigmoid,
  Identity, If, InstanceNormalization, IsNaN, LeakyRelu, Less, LessOrEqual, Log, LogSoftmax, Loop,
  LpNormalization, LpPool, LRN, LSTM, MatMul, Max, MaxPool, Mean, Min, Mul, Neg, Not, Or, Pad, Pow,
  PRelu, QuantizeLinear, Range, Reciprocal, ReduceL1, ReduceL2, ReduceLogSum, ReduceLogSumExp,
  ReduceMax, ReduceMean, ReduceMin, ReduceProd, ReduceSum, ReduceSumSquare, Relu, Reshape, Resize,
  ReverseSequence, RNN, Round, Scan, Scatter, ScatterElements, ScatterND, Selu, Shape, Sigmoid,
  Sign, Sin, Sinh, Size, Slice, Softmax, Softplus, Softsign, SpaceToDepth, Split, Sqrt, Squeeze,
  Sub, Sum, Tan, Tanh, ThresholdedRelu, Tile, TopK, Transpose, Unsqueeze, Upsample, Where,
]
