"""The formats that keep boxes apart from their images."""
