# Build a bundle for the target, and fail if it lost accuracy.
defaults: [/schema_compile@_here_]

_target_: edgewise.tasks.compile.run
name: compile
max_drop: 0.01  # the largest allowed loss of bbox_mAP, on its 0 to 1 scale
precision: auto  # auto or fp32
verify: true  # false skips the gate and marks the bundle unverified
threshold: 0.3  # the lowest score that the bundle's predict.py prints by default
