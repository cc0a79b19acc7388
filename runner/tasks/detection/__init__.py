"""The task `detect`: its two ways to code boxes, their overlap, and average precision."""
