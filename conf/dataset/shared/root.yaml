root: null  # a folder or an s3:// prefix
# For data with only one split.
val_fraction: 0.2
split_seed: 0
