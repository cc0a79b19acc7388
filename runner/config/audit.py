"""Reports configuration keys that nothing reads, which are nearly always typing mistakes.

Overrides, the `key=value` arguments, are held to a stricter rule than files, in which an unknown
key may exist only for a `$(...)` to refer to.
"""

from __future__ import annotations

import logging
from collections.abc import Collection, Mapping, Sequence
from typing import Literal

from runner.config.language.reader import Reader, Section
from runner.config.language.tree import Node, Table, walk
from runner.errors import Findings, UserError, brief, nearest, suggest

log = logging.getLogger(__name__)

Extras = Literal["refuse", "suspect", "tolerate", "ignore", "elsewhere"]
"""How a group of settings treats an unknown key.

refuse: An error.
suspect: An error if an override made the key or it resembles a known key; else a warning.
tolerate: An error if an override made the key; else a warning.
ignore: A warning.
elsewhere: Nothing, because other code checks the keys.
"""


def check_keys(
    section: Section,
    known: Collection[str],
    subject: str,
    extras: Extras,
    remedies: Mapping[str, str] | None = None,
) -> None:
    """Refuses or warns of each key of `section` that is not `known`, as `extras` says.

    Keys that start with `_`, or that a `$(...)` refers to, are exempt. `subject` names the section
    in the message, and `remedies` has advice for keys that belong elsewhere.
    """
    if extras == "elsewhere":
        return
    findings = Findings()
    for key in section:
        key_id = section.table.id_of(key)
        if key in known or str(key).startswith("_") or key_id in section.reader.referred:
            continue
        section.excuse(key)
        origin = section.origin_of(key)
        remedy = (remedies or {}).get(key) or suggest(key, known)
        message = f"{subject} has no setting {brief(key)}. {remedy}"
        if (
            extras == "refuse"
            or (extras != "ignore" and key_id[0].kind == "argument")
            or (extras == "suspect" and nearest(key, known, cutoff=0.8))
        ):
            findings.add(UserError(message, origin))
        else:
            log.warning("%s: %s It is ignored.", origin, message)
    findings.raise_any()


def audit(readers: Sequence[Reader], sections: Collection[str], *, top_only: bool = False) -> None:
    """Raises a UserError for the overrides that create keys which nothing has read.

    Args:
        readers: The readers of every version of the configuration, after all settings are read.
        sections: The top-level keys that runner knows.
        top_only: Whether to pass over the keys within sections, as when some could not be read.
    """
    findings = Findings()
    used = set().union(*(reader.read | reader.referred for reader in readers))
    for root in {id(reader.root.table): reader.root.table for reader in readers}.values():
        tables = ((path, node) for path, node in walk(root) if isinstance(node, Table))
        for path, table in tables:
            for key in table:
                origin, _ = key_id = table.id_of(key)
                if key_id in used or (top_only if path else key in sections):
                    continue
                if origin.kind == "argument":
                    if isinstance(below := table[key], Node):  # Its own keys are no more mistakes.
                        inner = (each for _, each in walk(below) if isinstance(each, Table))
                        used.update(each.id_of(name) for each in inner for name in each)
                    name = ".".join(map(str, (*path, key)))
                    hint = _hint(key, table, root, () if path else sections)
                    findings.add(UserError(f"nothing reads '{name}'. {hint}", origin))
                elif not path and str(key)[:1] != "_" and nearest(key, sections, cutoff=0.8):
                    log.warning("%s: nothing reads %r. %s", origin, key, suggest(key, sections))
    findings.raise_any()


def _hint(key: object, table: Table, root: Table, sections: Collection[str]) -> str:
    """Suggests a similar key from the same mapping, or else from anywhere in the configuration."""
    beside = {*table, *sections} - {key}
    if nearest(key, beside):
        return suggest(key, beside)
    tables = ((path, node) for path, node in walk(root) if isinstance(node, Table))
    paths = {str(k): ".".join(map(str, (*p, k))) for p, node in tables for k in node if k != key}
    if close := nearest(key, paths, cutoff=0.7):
        return f"Did you mean '{paths[close[0]]}'?"
    return "Keys are read in layers that are built, beside their x_fn, or through a $(...)."
