# The machine that builds the bundle.
defaults: [/schema_target@_here_]

_target_: edgewise.compilation.target.make_target
name: host
architecture: host  # or as `uname -m` prints it
cpu_only: false  # true leaves the device's GPU unused
runtime: {}  # versions of its software
opset: 17
ir_version: 8
providers: [cuda, cpu]  # for the runner to try, in order
precisions: [int8, fp32]  # in order of preference
vnni: false  # x86: whether every such machine has it. Without it, int8 weights get 7 bits

# Limits of its runtime.
operators: null  # null: all of standard ONNX
extra_operators: []
static_shapes: false
max_top_k: null
resize_modes: null

# On AWS.
instance_type: null
neo_device: null  # Neo's TargetDevice
gpu_code: null  # or, for a Jetson, Neo's gpu-code
availability: current  # current, retiring, discontinued or neo_only
instead: null  # the target to move to
