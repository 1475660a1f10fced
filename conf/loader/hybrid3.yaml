# Threads decode into reused buffers.
defaults: [/schema_loader@_here_]

_target_: edgewise.loaders.hybrid3.Hybrid3Loader
workers: null  # null: one a core, up to 16
prefetch: 2  # batches
