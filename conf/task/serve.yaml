# Serve a bundle over HTTP, as a SageMaker endpoint does. Needs the serve extra.
defaults: [/schema_serve@_here_]

_target_: edgewise.tasks.serve.run
name: serve
