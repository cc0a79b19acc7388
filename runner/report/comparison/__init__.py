"""Comparing runs: the table of `runs`, and the page of `report`."""
