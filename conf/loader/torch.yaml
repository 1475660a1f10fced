# A torch DataLoader: worker processes decode and transform.
defaults:
  - /schema_loader@_here_
  - shared/options@_here_
  - _self_

_target_: edgewise.loaders.dataloader.TorchLoader
