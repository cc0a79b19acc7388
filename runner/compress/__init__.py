"""Finding how far a network can be compressed: `search`, and quantizers' ranges."""
