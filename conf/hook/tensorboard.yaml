# @package hooks.tensorboard
# Log losses, scores and pictures for TensorBoard. Needs the tensorboard extra.
defaults: [/schema_logger_hook@_here_]

_target_: edgewise.training.loggers.TensorBoardLogger
