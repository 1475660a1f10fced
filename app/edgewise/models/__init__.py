"""Models, and the checkpoints that store them."""
