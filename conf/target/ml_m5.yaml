# A SageMaker ml.m5 instance: x86 CPUs.
defaults: [ml_c5, _self_]

name: ml_m5
instance_type: ml.m5.xlarge
neo_device: ml_m5
