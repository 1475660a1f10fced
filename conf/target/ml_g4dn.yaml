# A SageMaker ml.g4dn instance: a T4 GPU.
defaults: [ml_c5, _self_]

name: ml_g4dn
instance_type: ml.g4dn.xlarge
neo_device: ml_g4dn
providers: [cuda, cpu]
precisions: [fp16, fp32]
