"""What the user sees: messages, progress, tables and pictures."""
