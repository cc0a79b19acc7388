"""What training does between its steps."""
