# An NVIDIA DALI pipeline. Needs the dali extra.
defaults:
  - /schema_loader@_here_
  - shared/options@_here_
  - _self_

_target_: edgewise.loaders.dali.DaliLoader
