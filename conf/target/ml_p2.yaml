# A SageMaker ml.p2 instance: a K80 GPU. Being retired.
defaults: [ml_p3, _self_]

name: ml_p2
instance_type: ml.p2.xlarge
neo_device: ml_p2
precisions: [fp32]
