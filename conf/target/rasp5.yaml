# Raspberry Pi 5 with a 64-bit system. Bundles use ncnn, or else onnxruntime.
defaults: [rasp4b, _self_]

name: rasp5
providers: [ncnn, cpu]
precisions: [fp32, int8]  # ncnn takes only fp32
neo_device: null
