"""What training does between its steps."""

from runner.training.hooks import mlflow  # noqa: F401  It registers itself.
