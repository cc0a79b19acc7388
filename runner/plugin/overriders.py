"""The overrider that plug-ins subclass, and its adapter."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from runner import overriders
from runner.lazy import Array, Tensor, tf
from runner.overriders.base import Round
from runner.overriders.site import Site
from runner.plugin.base import Adapter, Plugin, adapter_of
from runner.roles import Role


class Overrider(Plugin):
    """Replaces a tensor. Subclasses write `apply`, and `update` if their state follows the data."""

    fits_input: bool = False
    """Whether `update` looks at its input. If not, it may be given None."""
    learnt: tuple[str, ...] = ()
    """The names of the state that training changes."""

    def apply(self, x: Tensor, site: Site) -> Tensor:
        """Returns what replaces the float32 tensor `x`, in its shape."""
        raise NotImplementedError

    def update(self, x: Array, site: Site, round: Round) -> None:
        """Fits the state to the input `x`, with `get` and `put`."""

    def density(self, site: Site) -> float:
        """Returns the share of values that it keeps."""
        return 1.0

    def bits(self, site: Site) -> float | None:
        """Returns the bits of one value of its output, if it fixes them."""
        return None

    def state(
        self, site: Site, name: str, shape: Sequence[int] = (), value: float = 0, dtype: str = ""
    ) -> Tensor:
        """In `apply`, declares a variable that starts as `value`, and returns its value."""
        state = adapter_of(self).state(site, name, shape, value, dtype)
        return tf.cast(state, dtype) if dtype else state  # A graph holds int32 state as int64.

    def get(self, site: Site, name: str) -> Array:
        """In `update`, returns a state's value."""
        return adapter_of(self).get(site, name)

    def put(self, site: Site, name: str, value: Any) -> None:
        """In `update`, changes a state's value."""
        adapter_of(self).put(site, name, value)


class OverriderAdapter(Adapter, overriders.Overrider):
    """Runs a plug-in's overrider. It has that class's name, so its variables do too."""

    public, required, registry = Overrider, ("apply",), overriders.OVERRIDERS

    fits_input = property(lambda self: self.plugin.fits_input)
    learnt = property(lambda self: self.plugin.learnt)

    def apply(self, x: Tensor, site: Site) -> Tensor:
        return self.plugin.apply(x, site)

    def update(self, x: Array, site: Site, round: Round) -> None:
        self.plugin.update(x, site, round)

    def density(self, site: Site) -> float:
        return self.plugin.density(site)

    def bits(self, site: Site) -> float | None:
        return self.plugin.bits(site)

    def role_of(self, name: str, shape: tuple[int, ...]) -> Role:
        # A plug-in declares no roles. Its matrices decay as weights do, and its vectors do not.
        return Role.AUXILIARY_WEIGHTS if len(shape) > 1 else Role.OTHER
