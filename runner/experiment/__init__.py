"""A configuration read into typed, checked settings, and what follows from those."""
