"""Annotation readers, packed records and augmentation plans. Nothing here needs torch."""
