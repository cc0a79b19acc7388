"""`train.rate_groups`: variables that learn faster or more slowly than the rest."""

from __future__ import annotations

from collections.abc import Collection

from runner.config.settings import Settings, setting
from runner.config.types import Many, NonNegative
from runner.errors import UserError, suggest
from runner.net.network import covers


class RateGroup(Settings):
    """An item of `train.rate_groups`."""

    variables: Many[str] = setting(
        ..., "Globs of variables, such as '*/beta', or of their layers and modules.", min_length=1
    )
    factor: NonNegative = setting(..., "Multiplies their learning rate.")

    def members(self, names: Collection[str]) -> set[str]:
        """Returns those of the variables `names` that it picks."""
        # Without the model's name, since conv* must not cover all of a model named convnet.
        short = {name: name.partition("/")[2] for name in names}
        members: set[str] = set()
        for glob in self.variables:
            found = {name for name in names if covers(glob, short[name])}
            if not found:
                known = {*short.values(), *(name.rpartition("/")[0] for name in short.values())}
                raise UserError(
                    f"train.rate_groups: {glob!r} matches no variable that learns. "
                    f"{suggest(glob, known)}",
                    self.origin("variables"),
                )
            members |= found
        return members
