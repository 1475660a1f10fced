# Raspberry Pi 4 with a 64-bit system.
defaults: [host, _self_]

name: rasp4b
architecture: aarch64
runtime: {onnxruntime: "1.17"}
providers: [cpu]
neo_device: rasp4b
