"""The pictures of the `plot` action."""
