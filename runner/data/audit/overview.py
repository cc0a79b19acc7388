"""The line that says what the data was taken to be: its format, splits, counts and classes."""

from __future__ import annotations

import logging
from collections.abc import Mapping, Sequence

from runner.data.audit.findings import ADJECTIVES
from runner.data.catalog import Catalog
from runner.data.sources.base import FORMATS, SPLITS, Source, Split
from runner.errors import listing

log = logging.getLogger(__name__)

_MOST_NAMES = 4


def announce(catalog: Catalog, splits: Mapping[Split, Source], names: Mapping[int, str]) -> None:
    """Logs the line for the `splits` that are open, and opens no other. `names` are the labels'."""
    counts, formats = [], []
    for split in filter(splits.__contains__, SPLITS):
        stored = stored_split(catalog, split)
        counts.append(
            f"{len(splits[split]):,} {ADJECTIVES[split] if stored == split else 'held-out'}"
        )
        formats.append(format_name(catalog, stored))
    text = f"Data in the format {' and '.join(dict.fromkeys(formats))}: "
    text += f"{' and '.join(counts)} examples"
    if catalog.dataset.fold:
        text += f" in fold {catalog.dataset.fold}"
    if shown := [name for label, name in names.items() if label >= catalog.has_background]:
        text += f", {len(shown):,} {'class' if len(shown) == 1 else 'classes'}"
        if catalog.classes.names:
            text += f" ({listing(_short(shown), _MOST_NAMES)})"
    log.info("%s.", text, extra={"once": True})


def _short(names: Sequence[str]) -> list[str]:
    """Cuts names at their first comma, as ImageNet's need, unless the first few then coincide."""
    short = [name.split(",")[0] for name in names]
    first = short[:_MOST_NAMES]
    return short if len(set(first)) == len(first) else list(map(repr, names))


def stored_split(catalog: Catalog, split: Split) -> Split:
    """Returns the split whose files hold `split`, which differs if that is held out."""
    return "train" if catalog.holds_out else split


def format_name(catalog: Catalog, split: Split) -> str:
    """Returns what `dataset.format` calls the format of a split that has files of its own."""
    found = catalog.format(split)
    return next((name for name, cls in FORMATS.items() if cls is type(found)), str(found.type))
