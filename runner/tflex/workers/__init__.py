"""Several processes that train together: finding them, and what they exchange."""
