"""The arithmetic of metrics that several tasks share, in NumPy."""
