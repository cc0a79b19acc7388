"""What the user sees: messages, progress and tables."""
