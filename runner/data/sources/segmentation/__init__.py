"""Data with a class for each pixel, from files of masks."""
