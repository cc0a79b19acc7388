"""Runs converters and runtimes quietly, and traces their failures to what the user wrote."""

from __future__ import annotations

import re
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager

from runner.errors import RunError, UserError
from runner.export.formats import Model
from runner.export.runtimes import Unloadable
from runner.lazy import hushed, tf

CPU = "/device:CPU:0"
"""Where both sides of a check run. A GPU multiplies in TF32, which alone could fail it."""
Culprits = Mapping[str, Callable[[str], UserError]]
"""For the name scope of each layer or step, what makes its error of a cause."""

_UNKNOWN_OP = re.compile(r"'tf\.(\w+)' op is neither|No Op registered for (\w+)")


@contextmanager
def converting(model: Model, culprits: Culprits) -> Iterator[None]:
    """Wraps the writing and running of a `model`. An op that the format lacks is a UserError."""
    try:
        with hushed(tells_of_failure=False), warnings.catch_warnings(), tf.device(CPU):
            warnings.simplefilter("ignore")
            yield
    except Exception as error:  # Each converter has errors of its own, which name the op.
        cause = error.__cause__ if isinstance(error, Unloadable) else error
        if isinstance(cause, OSError | UserError | RunError):
            raise
        if match := _UNKNOWN_OP.search(str(cause)):
            kind, graph = match[1] or match[2], model.function().get_concrete_function().graph
            names = [op.name for op in graph.get_operations() if op.type == kind]
            for scope, refusal in culprits.items():
                if any(name.startswith(f"{scope}/") for name in names):
                    raise refusal(f"that format has no op {kind}") from error
        raise RunError(f"the export failed: {str(cause)[:1000]}") from error
