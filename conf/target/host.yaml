# The machine that builds the bundle.
defaults: [/schema_target@_here_]

_target_: edgewise.compilation.target.make_target
name: host
architecture: host  # or as `uname -m` prints it
runtime: {}  # versions of its software
opset: 17
ir_version: 8
providers: [cpu]  # for the runner to try, in order; a build is gated on the CPU
precisions: [int8, fp32]
