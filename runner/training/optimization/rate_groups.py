"""`train.rate_groups`: variables that learn faster or more slowly than the rest."""

from __future__ import annotations

from collections.abc import Collection
from fnmatch import fnmatchcase

from runner.config.settings import Settings, setting
from runner.config.types import Many, NonNegative
from runner.errors import UserError, suggest


class RateGroup(Settings):
    """An item of `train.rate_groups`."""

    variables: Many[str] = setting(
        ..., "Globs of variables, such as '*/beta', or of their layers and modules.", min_length=1
    )
    factor: NonNegative = setting(..., "Multiplies their learning rate.")

    def members(self, names: Collection[str]) -> set[str]:
        """Returns the variables that it picks. Globs leave out the model's name."""
        short = {name: name.partition("/")[2] for name in names}
        members: set[str] = set()
        for glob in self.variables:
            forms = glob, f"{glob.rstrip('/')}/*"
            found = {k for k in names if any(fnmatchcase(short[k], form) for form in forms)}
            if not found:
                raise UserError(
                    f"train.rate_groups: {glob!r} matches no variable that learns. "
                    f"{suggest(glob, short.values())}",
                    self.origin("variables"),
                )
            members |= found
        return members
