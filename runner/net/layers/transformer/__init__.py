"""The layers that are particular to transformers."""
