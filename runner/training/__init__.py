"""Training: the step in the graph, the loop around it, and the hooks that the loop calls."""
