"""Annotation formats. Each reader gives a Document, and `data.normalise` does the rest."""
