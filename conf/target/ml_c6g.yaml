# A SageMaker ml.c6g instance: Graviton CPUs.
defaults: [ml_c5, _self_]

name: ml_c6g
instance_type: ml.c6g.xlarge
neo_device: ml_c6g
architecture: aarch64
