"""TPUs: reaching one, placing replicas on its cores, and running a step there."""
