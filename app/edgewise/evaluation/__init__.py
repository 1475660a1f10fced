"""Scoring predictions against labels. Nothing here needs torch."""
