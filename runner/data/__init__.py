"""Sources, their order, decoding, preprocessing and batches."""
