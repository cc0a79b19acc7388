"""Finds a TPU's addresses in the settings or the environment.

A TPU's name is not accepted, since resolving one would query a cloud service.
"""

from __future__ import annotations

import importlib
import os
import re
from collections.abc import Mapping
from contextlib import suppress

from runner.config.system import System
from runner.errors import Origin, UserError, brief
from runner.tflex.workers.cluster import split

LOCAL = "local"
SCHEME = "grpc://"
_WORKER = re.compile(r"(grpc://)?10\.(\d{1,3})\.(\d{1,3})\.(\d{1,3}):8470")


def find(system: System, variables: Mapping[str, str] = os.environ) -> tuple[str, ...]:
    """Returns `("local",)`, or each TPU host's host:port, or `()` if no TPU is to be used."""
    if system.device not in ("auto", "tpu"):
        return ()
    names, origin = system.tpu.name, system.tpu.origin("name")
    for key in ("TPU_NAME", "COLAB_TPU_ADDR"):
        if not names and (text := variables.get(key, "").strip()):
            names, origin = tuple(map(str.strip, text.split(","))), Origin(key)
    if not names and system.device == "tpu":
        raise UserError(
            "system.device is tpu, and no TPU is named. Set system.tpu.name, TPU_NAME or "
            "COLAB_TPU_ADDR: to local on a TPU VM, or else to grpc://host:8470.",
            system.origin("device"),
        )
    if [name.lower() for name in names] == [LOCAL]:
        return (LOCAL,)
    host = system.tpu.host or variables.get("TPU_HOST", "").strip()
    found = tuple(tunnelled(name, host).removeprefix(SCHEME) for name in names)
    for address in found:
        try:
            split(address)
        except ValueError:
            raise UserError(
                f"{brief(address)} is no TPU's address, and runner looks up no names. Give local "
                "on a TPU VM, or else grpc://host:8470; or set system.device=cpu.",
                origin,
            ) from None
    return found


def announce_local_runtime() -> None:
    """Sets the variables by which TensorFlow, as it is imported, finds a TPU VM's runtime.

    Those that are set are kept. Without the package libtpu, it does nothing.
    """
    with suppress(ImportError, AttributeError):
        if library := importlib.import_module("libtpu").get_library_path():
            os.environ.setdefault("TF_PLUGGABLE_DEVICE_LIBRARY_PATH", str(library))
            os.environ.setdefault("NEXT_PLUGGABLE_DEVICE_USE_C_API", "true")


def tunnelled(address: str, host: str | None) -> str:
    """Maps a TPU's private address, `10.B.C.D:8470`, to its forwarded port on the tunnel `host`.

    Any other address is returned unchanged. `docs/scaling.md` gives the rule for the ports.
    """
    if not host or not (match := _WORKER.fullmatch(address)):
        return address
    b, c, d = map(int, match.groups()[1:])
    if b in (48, 49) and d == 2:
        port = 1000 * b + c
    elif 2 <= b <= 65 and c == 0:
        port = 1000 * b + d
    else:
        return address
    return f"{match[1] or ''}{host}:{port}"
