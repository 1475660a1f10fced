# @package hooks.mlflow
# Log settings, losses and scores to MLflow. Needs the mlflow extra.
defaults: [/schema_mlflow_hook@_here_]

_target_: edgewise.training.loggers.MlflowLogger
