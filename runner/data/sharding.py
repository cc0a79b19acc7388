"""The `records` section."""

from runner.config.settings import Settings


class Sharding(Settings):
    """The `records` section."""
