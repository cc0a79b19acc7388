"""Finds the overrides that create a key which nothing reads: nearly always a typing mistake."""

from __future__ import annotations

import logging
from collections.abc import Collection, Sequence

from runner.config.reader import Reader
from runner.config.tree import Table, walk
from runner.errors import UserError, nearest, suggest

log = logging.getLogger(__name__)


def audit(readers: Sequence[Reader], sections: Collection[str]) -> None:
    """Raises a UserError for the first such override.

    Args:
        readers: Every reader of the configuration at any stage, once all its settings are read.
        sections: The top-level keys that runner knows.
    """
    used = set().union(*(reader.read | reader.referred for reader in readers))
    for root in {id(reader.root.table): reader.root.table for reader in readers}.values():
        for path, table in walk(root):
            for key in table if isinstance(table, Table) else ():
                assert isinstance(table, Table)
                origin, _ = key_id = table.id_of(key)
                if key_id in used or (not path and key in sections):
                    continue
                others = {*(each for each in table if each != key), *(() if path else sections)}
                if origin.kind == "argument":
                    name = ".".join(map(str, (*path, key)))
                    raise UserError(f"nothing reads '{name}'. {suggest(key, others)}", origin)
                if not path and str(key)[:1] != "_" and nearest(key, sections, cutoff=0.8):
                    log.warning("%s: nothing reads %r. %s", origin, key, suggest(key, sections))
