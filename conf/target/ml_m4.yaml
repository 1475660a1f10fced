# A SageMaker ml.m4 instance: x86 CPUs. Being retired.
defaults: [ml_c5, _self_]

name: ml_m4
instance_type: ml.m4.xlarge
neo_device: ml_m4
availability: retiring
instead: ml_m5
