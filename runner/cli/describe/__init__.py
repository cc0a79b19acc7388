"""Output generated from the declared settings: explanations, schema, completion and reference."""
