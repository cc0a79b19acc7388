"""What follows from the declared settings: explanations, schema, completion and reference."""
