# DataLoader workers decode images, and the training device transforms them.
defaults: [/schema_hybrid1@_here_]

_target_: edgewise.loaders.hybrid1.Hybrid1Loader
