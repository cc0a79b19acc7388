"""A network in a graph with its Session: what every session is put together from."""
