# Build the fastest bundle for the target that keeps the accuracy, or fail.
defaults: [/schema_compile@_here_]

_target_: edgewise.tasks.compile.run
name: compile
max_drop: 0.01  # the largest allowed loss of any main metric, on its 0 to 1 scale
precision: auto  # auto, fp32, fp16 or int8
max_latency_ms: null  # the median, from an image's bytes to its result
calibration_images: 64  # training images, for int8
verify: true  # false skips the gate and marks the bundle unverified
threshold: null  # the lowest score that the bundle reports; null: one for each class, from validation
min_precision: null  # choose those for this precision; null: for the best F1
backend: local  # or neo: SageMaker Neo, whose result cannot be verified
dry_run: false  # neo: print the requests and send nothing
neo:
  framework: pytorch  # or onnx
  framework_version: null  # null: the newest that Neo documents for the target
  tensorrt_version: "7.1.3"
  cuda_version: "10.2"
  job_name: null  # null: a new one
  max_seconds: 900
