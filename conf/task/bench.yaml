# Measure how many images a second a loader delivers, without training.
defaults: [/schema_bench@_here_]

_target_: edgewise.tasks.bench.run
name: bench
