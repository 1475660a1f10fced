# Jetson TX2 with JetPack 4.6.
defaults: [jetson_nano, _self_]

name: jetson_tx2
gpu_code: sm_62
