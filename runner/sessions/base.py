"""What the public sessions have in common."""

from __future__ import annotations

from typing import TypeVar

from runner.checkpoint.stored import Checkpoint
from runner.engine.engine import Engine

S = TypeVar("S", bound="Session")


class Session:
    """A network's variables in a graph of their own. Use it in a `with` block, or `close` it.

    Each kind of session takes a `config`, and loads what its `system.checkpoint.load` names. As a
    second argument, `start`, another session's `state` takes the place of that checkpoint. A
    mistake in the configuration, the data or the checkpoint raises a UserError.
    """

    _engine: Engine

    def __enter__(self: S) -> S:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        """Frees the devices, and the threads that read data."""
        self._engine.close()

    def state(self) -> Checkpoint:
        """Returns a copy of every variable, which another session can start from.

        What this session loaded and has no use for, such as an optimizer's state, is passed on.
        """
        return self._engine.state()
