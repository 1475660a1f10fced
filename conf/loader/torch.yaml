# A torch DataLoader: worker processes decode and transform.
defaults: [/schema_loader@_here_]

_target_: edgewise.loaders.dataloader.TorchLoader
workers: null  # null: one a core, up to 16
prefetch: 2  # batches for each worker
