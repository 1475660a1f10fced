# The dense detector: one-stage, anchor-free, and YOLOX-Nano by default.
defaults: [/schema_dense@_here_]

_target_: edgewise.models.dense.build_dense
