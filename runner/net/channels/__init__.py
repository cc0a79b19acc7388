"""Which of a network's channels must be removed together, and removing them."""
