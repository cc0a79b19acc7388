"""The sections that ask for values to be found: `search`, `sweep` and `profile`."""
