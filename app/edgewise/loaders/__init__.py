"""Loaders differ in where and how they apply the plans, never in the samples they give."""
