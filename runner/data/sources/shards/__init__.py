"""The formats that keep many images in each file, and a split in many such files."""
