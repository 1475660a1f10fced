# Threads decode and transform images, with no worker processes.
defaults: [/schema_hybrid3@_here_]

_target_: edgewise.loaders.hybrid3.Hybrid3Loader
