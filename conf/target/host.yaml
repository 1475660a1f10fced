# The machine that builds the bundle.
defaults: [/schema_target@_here_]

_target_: edgewise.compilation.target.Target
name: host
architecture: host
runtime: {}
opset: 17
ir_version: 8
providers: [cuda, cpu]
precisions: [fp32]
