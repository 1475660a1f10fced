# Elastic Inference, which AWS has discontinued.
defaults: [ml_c5, _self_]

name: ml_eia2
neo_device: ml_eia2
availability: discontinued
instead: ml_g4dn
