"""Train, Evaluate, Test and Profile. Each owns a graph, and is put together from parts below."""
