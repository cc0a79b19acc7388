"""One file to download."""

from runner.config.settings import Settings


class Download(Settings):
    """One file to download."""
