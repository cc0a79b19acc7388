"""Training many variants of an experiment, to find its best settings."""
