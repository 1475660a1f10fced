# Build a bundle for the target, and check that it keeps the model's accuracy.
defaults: [/schema_compile@_here_]

_target_: edgewise.tasks.compile.run
name: compile
