"""The output of the `explain` action: which file or argument set each value."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from runner.cli.describe.declared import all_keys
from runner.config.changes import as_override
from runner.config.language.reader import Reader, Section
from runner.config.language.tree import Items, Node, Table, Tagged, entries, from_python
from runner.config.settings import Settings, setting
from runner.errors import DEFAULT, UserError, redacted, suggest
from runner.experiment.experiment import Experiment
from runner.experiment.sections import section


@section("explain")
class ExplainSettings(Settings):
    """What `explain` shows."""

    key: str = setting("", "Only the values at or below this dotted key.")


def explain(experiment: Experiment) -> Iterator[str]:
    """Yields lines on each value that is not its default, or that `explain.key` names exactly."""
    settings = experiment.section(ExplainSettings)
    wanted, reader, declared = settings.key, experiment.readers[-1], all_keys()
    found = {
        ".".join(map(str, path)): (node, path[-1]) for path, node in _leaves(reader.root.table)
    }
    names = [name for name in found if f"{name}.".startswith(f"{wanted}." if wanted else "")]
    if not names and wanted in declared:
        yield f"{wanted} is not set. Its default is {_default_text(declared[wanted].default)}."
    elif not names and not any(each.startswith(f"{wanted}.") for each in declared):
        hint = suggest(wanted, {*found, *declared, *reader.root})
        raise UserError(f"nothing is set at {wanted!r}. {hint}", settings.origin("key"))
    for name in names:
        node, key = found[name]
        text, origin = as_override(node[key]), node.origin_of(key)
        replaced = node.replaced.get(key, ()) if isinstance(node, Table) else ()
        is_default = origin == DEFAULT or (
            name in declared and text == _default_text(declared[name].default)
        )
        was_contested = any(place != DEFAULT for place, _ in replaced)
        if name == "explain.key" or (is_default and not was_contested and name != wanted):
            continue
        yield redacted(f"{name}: {text}{_resolved(reader, name, node[key])}  # {origin}")
        for place, value in reversed(replaced):
            yield redacted(f"    replaces {as_override(value)}  # {place}")


def _leaves(node: Node, path: tuple[Any, ...] = ()) -> Iterator[tuple[tuple[Any, ...], Node]]:
    """Yields the path of each value that contains no mapping, with its parent node."""
    for key, value in entries(node):
        has_mappings = isinstance(value, Items) and any(isinstance(x, Table) for x in value)
        if value and (has_mappings or isinstance(value, Table)):
            yield from _leaves(value, (*path, key))
        else:
            yield (*path, key), node


def _resolved(reader: Reader, name: str, raw: Any) -> str:
    """Returns ` -> value` for a reference or a tagged expression, and "" for a plain value."""
    if not (isinstance(raw, Tagged) or "$(" in as_override(raw)):
        return ""
    try:
        value = reader.lookup(name)
    except UserError:  # It may need a module's arguments, or be of no use to anything.
        return " -> (not known here)"
    return f" -> {as_override(value.table if isinstance(value, Section) else value)}"


def _default_text(default: Any) -> str:
    return "none" if default is ... else as_override(from_python(default, DEFAULT))
