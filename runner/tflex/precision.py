"""Checks whether the hardware supports bfloat16 or float16 natively, or only emulates it."""

from __future__ import annotations

import logging
from contextlib import suppress
from pathlib import Path

from runner.config.system import System
from runner.errors import UserError
from runner.lazy import tf

log = logging.getLogger(__name__)

_CPU_FLAGS = {
    "bfloat16": {"avx512_bf16", "amx_bf16", "bf16"},
    "float16": {"avx512_fp16", "amx_fp16", "asimdhp"},
}
_LEAST_CAPABILITY = {"bfloat16": (8, 0), "float16": (7, 0)}
"""The lowest CUDA compute capability that supports each precision."""


def check(system: System, kind: str) -> None:
    """Warns if `system.precision` would be slow on this `kind` of device, or refuses it."""
    name, origin = system.precision, system.origin("precision")
    if name == "float16" and kind == "TPU":
        raise UserError("a TPU has no float16. Set system.precision=bfloat16.", origin)
    if name == "float32" or is_native(name, kind):
        return
    better = "bfloat16" if is_native("bfloat16", kind) else "float32"
    log.warning(
        "%s: this %s has no %s arithmetic, so that will be slow. Set system.precision=%s.",
        *(origin, kind, name, better),
    )


def is_native(name: str, kind: str) -> bool:
    """Tells whether this `kind` of device has arithmetic for the precision `name`."""
    if kind == "GPU":
        details = map(
            tf.config.experimental.get_device_details, tf.config.list_physical_devices(kind)
        )
        least = _LEAST_CAPABILITY[name]
        return all(each.get("compute_capability", least) >= least for each in details)
    return kind == "TPU" or bool(_cpu_flags() & _CPU_FLAGS[name])


def _cpu_flags() -> set[str]:
    with suppress(OSError):
        return set(Path("/proc/cpuinfo").read_text().split())
    return set()
