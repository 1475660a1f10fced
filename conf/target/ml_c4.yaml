# A SageMaker ml.c4 instance: x86 CPUs.
defaults: [ml_c5, _self_]

name: ml_c4
instance_type: ml.c4.xlarge
neo_device: ml_c4
