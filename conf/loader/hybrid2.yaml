# Like hybrid1, but long-lived workers pass the images through shared memory.
defaults: [/schema_hybrid2@_here_]

_target_: edgewise.loaders.hybrid2.Hybrid2Loader
