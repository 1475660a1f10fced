"""One short file a task, and what they share. Wiring only: the work is done in the library."""
