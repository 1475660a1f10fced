"""From a checkpoint to a bundle for a target."""
