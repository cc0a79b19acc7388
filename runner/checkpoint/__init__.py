"""Saving and loading checkpoints: the Saver, the file formats and the run folder."""
