workers: null  # threads or processes; null: one a core, up to 16
prefetch: 2  # batches made ahead (for each worker, in a DataLoader)
reads: 32  # requests in flight, for S3
cache: auto  # none, disk (remote bytes), memory (decoded images), or auto: each where it helps
memory_gb: null  # null: a quarter of the machine's memory
disk_gb: 20
