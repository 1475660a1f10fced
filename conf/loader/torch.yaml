# A torch DataLoader's worker processes decode and transform images.
defaults: [/schema_loader@_here_]

_target_: edgewise.loaders.dataloader.TorchLoader
