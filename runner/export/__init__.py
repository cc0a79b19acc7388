"""Writing a trained network for other runtimes."""
