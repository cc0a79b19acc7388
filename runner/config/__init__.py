"""YAML with source positions, merging, references and typed settings. Needs no TensorFlow."""
