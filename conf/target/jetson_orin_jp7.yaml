# Jetson Orin with JetPack 7.2.
# Up to opset 17, this JetPack's TensorRT parses every operator that TensorRT 10.3 does.
defaults: [host, operators/tensorrt_10_3@_here_, _self_]

name: jetson_orin_jp7
architecture: aarch64
runtime: {jetpack: "7.2", cuda: "13.2", tensorrt: "10.16", python: "3.12"}
providers: [tensorrt_native, cuda, cpu]  # its onnxruntime-gpu has no TensorRT provider
precisions: [int8, fp16, fp32]
