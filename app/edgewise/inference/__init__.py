"""Predictors, and pictures of what they find."""
