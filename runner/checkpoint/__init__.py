"""The Saver, the formats of checkpoints and the run folder. Listing needs no TensorFlow."""
