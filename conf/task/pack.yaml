# Write a data set as tar shards.
defaults: [/schema_pack@_here_]

_target_: edgewise.tasks.pack.run
name: pack
destination: null  # an empty folder or s3:// prefix; null: shards/ in the run's folder
shard_mb: 256
