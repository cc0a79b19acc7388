"""Networks: wiring and shapes in plain Python, and the forward pass in TensorFlow."""
