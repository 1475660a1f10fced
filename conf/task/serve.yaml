# Serve a bundle over HTTP, to SageMaker's hosting contract. Needs the serve extra.
defaults: [/schema_serve@_here_]

_target_: edgewise.tasks.serve.run
name: serve
host: 127.0.0.1
port: 8080  # 0: any free one
max_body_mb: 6
max_megapixels: 64
max_queue: 32  # requests being read, waiting or running; more are answered with 503
