"""Weights from other frameworks: reading them, and renaming them to fit a model."""
