# A SageMaker ml.m6g instance: Graviton CPUs.
defaults: [ml_c6g, _self_]

name: ml_m6g
instance_type: ml.m6g.xlarge
neo_device: ml_m6g
