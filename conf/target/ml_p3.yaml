# A SageMaker ml.p3 instance: a V100 GPU. Being retired.
defaults: [ml_g4dn, _self_]

name: ml_p3
instance_type: ml.p3.2xlarge
neo_device: ml_p3
availability: retiring
instead: ml_g4dn
