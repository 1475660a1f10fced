# A SageMaker ml.inf1 instance: Inferentia. Only Neo builds for it.
defaults: [ml_c5, _self_]

name: ml_inf1
instance_type: ml.inf1.xlarge
neo_device: ml_inf1
availability: neo_only
instead: ml_g4dn
