"""What a layer's settings choose from: activations, initializers, normalizers, regularizers."""
