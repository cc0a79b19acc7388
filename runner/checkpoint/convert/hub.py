"""Downloads weights from the Hugging Face hub. The `huggingface_hub` client caches them."""

from __future__ import annotations

import re
from pathlib import Path

from runner.errors import Origin, UserError, brief, listing

PREFIX = "hf:"
FILES = ("model.safetensors", "pytorch_model.bin")
"""What a model's weights are usually called, in the order of preference."""

_PART = r"\w[\w.-]*"
_ADDRESS = re.compile(
    rf"{PREFIX}(?P<model>{_PART}/{_PART})(/(?P<file>{_PART}(/{_PART})*))?(@(?P<revision>\S+))?"
)


def check(address: str, origin: Origin) -> None:
    """Checks the form of `address`, without using the network."""
    _parse(address, origin)


def fetch(address: str, origin: Origin) -> Path:
    """Downloads `hf:owner/name[/file][@revision]` unless it is cached, and returns its path."""
    from huggingface_hub import errors, hf_hub_download

    parts = _parse(address, origin)
    names = [parts["file"]] if parts["file"] else FILES
    failure: Exception | None = None
    for name in names:
        try:
            return Path(hf_hub_download(parts["model"], name, revision=parts["revision"]))
        except errors.LocalEntryNotFoundError as error:
            failure = error  # The hub cannot be reached, but the cache may have the next name.
        except errors.EntryNotFoundError:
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
