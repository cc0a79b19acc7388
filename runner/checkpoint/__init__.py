"""The Saver, its HDF5 format and the run folder. Listing and reading need no TensorFlow."""
