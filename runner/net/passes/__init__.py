"""Rewrites that make a network faster and leave its results as they are."""
