"""Downloads weights from the Hugging Face hub. The `huggingface_hub` client caches them."""

from __future__ import annotations

import importlib
import re
from pathlib import Path
from typing import Any

from runner.errors import Origin, UserError, brief, listing

PREFIX = "hf:"
FILES = ("model.safetensors", "pytorch_model.bin")
"""What a model's weights are usually called, in the order of preference."""

_PART = r"\w[\w.-]*"
_ADDRESS = re.compile(
    rf"{PREFIX}(?P<model>{_PART}/{_PART})(/(?P<file>{_PART}(/{_PART})*))?(@(?P<revision>\S+))?"
)


def check(address: str, origin: Origin) -> None:
    """Checks the form of `address` and that the client is installed, without using the network."""
    _parse(address, origin)
    _client(origin)


def fetch(address: str, origin: Origin) -> Path:
    """Downloads `hf:owner/name[/file][@revision]` unless it is cached, and returns its path."""
    parts, client = _parse(address, origin), _client(origin)
    names = [parts["file"]] if parts["file"] else FILES
    failure = None
    for name in names:
        try:
            return Path(client.hf_hub_download(parts["model"], name, revision=parts["revision"]))
        except client.utils.LocalEntryNotFoundError as error:
            failure = error  # The hub cannot be reached, but the cache may have the next name.
        except client.utils.EntryNotFoundError:
            continue
        except Exception as error:  # Its type depends on the HTTP library that the client uses.
            failure = error
            break
    if failure is not None:
        cause = " ".join(str(failure).split()).rstrip(".")
        raise UserError(
            f"cannot fetch {address} ({cause}). Check the name and the connection, and set "
            "HF_TOKEN for a private model; or set convert.from to a local file.",
            origin,
        )
    raise UserError(
        f"{parts['model']} has none of the files {listing(names)}. Name the one with the weights, "
        f"as in {PREFIX}{parts['model']}/weights.pth.",
        origin,
    )


def _parse(address: str, origin: Origin) -> re.Match[str]:
    if not (parts := _ADDRESS.fullmatch(address)):
        raise UserError(
            f"{brief(address)} is no address on the hub. Write {PREFIX}owner/name, which /file "
            "and @revision may follow.",
            origin,
        )
    return parts


def _client(origin: Origin) -> Any:
    try:
        importlib.import_module("huggingface_hub.utils")
        return importlib.import_module("huggingface_hub")
    except ImportError:
        raise UserError(
            "the hub needs an extra. In runner's checkout: pip install '.[hub]'", origin
        ) from None
