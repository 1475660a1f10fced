# A SageMaker ml.c5 instance: x86 CPUs.
defaults: [host, _self_]

name: ml_c5
architecture: x86_64
runtime: {onnxruntime: "1.17"}
providers: [cpu]
instance_type: ml.c5.xlarge
neo_device: ml_c5
