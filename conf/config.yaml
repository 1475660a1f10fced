defaults:
  - schema_config
  - schema_evaluation_hook@hooks.evaluation
  - schema_visualiser_hook@hooks.visualiser
  - schema_logger_hook@hooks.jsonl
  - _self_
  - task: train
  - dataset: demo
  - loader: hybrid3
  - model: dense
  - target: host
  - hook: null
  - experiment: null
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none

checkpoint: null  # a run folder, a weights file or a bundle, here or on s3://; or hf://owner/name
endpoint: null  # an http:// URL, or the name of a SageMaker endpoint
output_dir: null  # null: a new folder under outputs/
report: true  # write report.html
seed: 0
device: auto  # auto, cpu or cuda
image_size: null  # the longer side, a multiple of 32; null: the model's own, 320 for dense
batch_size: null  # null: 4 on a CPU, 16 on CUDA

train:
  # Training ends at the first limit that is set, and the schedule is stretched to fit it.
  epochs: null
  max_steps: null
  max_minutes: null
  default_epochs: 30  # when none is set
  lr: 0.004  # AdamW's peak rate
  pretrained_lr_factor: 0.5  # for the layers that start from pretrained weights
  weight_decay: 0.05
  mixed_precision: null  # null: on CUDA, and on a CPU that has bfloat16 instructions
  eval_every: null  # epochs; null: after each quarter of the run
  protocol: coco  # of its evaluations: coco, voc, voc07 or proposals
  patience: null  # end after this many evaluations with no gain
  accumulate: 1  # batches a step
  processes: 1  # to start on this machine, one a GPU; batch_size is each one's
  compile: false  # torch.compile the backbone
  max_skipped_steps: 10  # whose loss is not finite, before the run fails
  checkpoint_every: null  # steps; null: every three minutes
  checkpoint_to: null  # a folder or s3:// prefix for what resuming needs; null: the run's own
  resume: null  # a run's folder, or its checkpoint_to
  empty_images: auto  # with no usable label: keep, drop, or auto, which drops for keypoints only
  min_keypoints: null  # visible in an image; null: 10, or that share of a skeleton under 17

augment:
  scale: 0.3  # zoom in or out by up to 1 + scale
  shift: 0.05  # of the image's side
  flip: 0.5  # the chance of a mirror image; 0 where left and right are different classes
  colour: 0.2  # brightness, contrast, saturation and tint
  mosaic: 0  # the chance that a batch's images swap quarters

batching:
  # By default every batch is padded to the model's whole input.
  size_divisor: null  # pad only to the next multiple of this
  shapes: []  # or to the smallest of these that fits, such as [[320,256],[256,320],[320,320]]
  group_by_aspect: false  # batch images of like shape, so that there is less to pad

# Set one to null to do without it. hook= adds others.
hooks:
  evaluation:
    _target_: edgewise.training.evaluating.EvaluationHook
    every: ${train.eval_every}
  visualiser:
    _target_: edgewise.reporting.visualiser.Visualiser
    every: 200  # steps
    images: 3
    threshold: 0.3
    top_k: 5  # shown when nothing reaches the threshold
  jsonl:
    _target_: edgewise.reporting.loggers.JsonLinesLogger
    every: 10  # steps

aws:
  region: null  # null: that of your AWS profile
  role: null  # SageMaker's execution role; null: the current one, inside SageMaker
  bucket: null  # null: SageMaker's default bucket
  prefix: edgewise

hydra:
  output_subdir: null
  job:
    chdir: false
