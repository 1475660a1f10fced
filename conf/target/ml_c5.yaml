# A SageMaker ml.c5 instance: x86 CPUs.
defaults: [/schema_target@_here_]

_target_: edgewise.compilation.target.Target
name: ml_c5
architecture: x86_64
runtime: {onnxruntime: "1.17"}
opset: 17
ir_version: 8
providers: [cpu]
precisions: [fp32]
