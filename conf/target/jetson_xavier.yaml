# Jetson Xavier with JetPack 5.1.
defaults:
  - /schema_target@_here_
  - operators/tensorrt_8_5@_here_
  - _self_

_target_: edgewise.compilation.target.Target
name: jetson_xavier
architecture: aarch64
runtime: {jetpack: "5.1", cuda: "11.4", tensorrt: "8.5", python: "3.8", onnxruntime: "1.17"}
opset: 17
ir_version: 8
providers: [tensorrt, cuda, cpu]
precisions: [fp32]
