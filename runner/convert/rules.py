"""The `convert` section."""

from runner.config.settings import Settings


class Conversion(Settings):
    """The `convert` section."""
