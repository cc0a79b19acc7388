"""The text of docs/reference.md, which running this module prints."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from types import NoneType
from typing import Annotated, Any, Literal, get_args, get_origin

from runner.cli.describe.declared import REGISTRIES, keys, summary
from runner.config.changes import as_override
from runner.config.language.tree import from_python
from runner.config.registry import Registry
from runner.config.settings import Setting
from runner.errors import DEFAULT
from runner.experiment.sections import CORE, SECTIONS


def page() -> str:
    """Returns the reference of every key and component, as Markdown."""
    lines = [
        "# Reference",
        "",
        "Generated from the declarations by `python -m runner.cli.describe.reference`.",
    ]
    for name, cls in sorted(SECTIONS.items(), key=lambda pair: (pair[0] not in CORE, pair[0])):
        lines += ["", f"## `{name}`", "", summary(cls), "", *_table(keys(cls, f"{name}."))]
    for registry in filter(None, REGISTRIES):
        lines += _components(registry)
    return "\n".join(lines) + "\n"


def _components(registry: Registry[Any]) -> Iterator[str]:
    """Yields a registry's section: the settings that all share, then each component's own."""
    common = {key: declared for key, declared in keys(registry.base) if key != "type"}
    yield from ("", f"## {registry.kind.capitalize()}s")
    if common:
        yield from ("", "Each takes:", "", *_table(common.items()))
    for name, cls in sorted(registry.items()):
        yield from ("", f"### `{name}`", "", summary(cls))
        if own := [(k, f) for k, f in keys(cls) if k != "type" and common.get(k) is not f]:
            yield from ("", *_table(own))


def _table(settings: Iterable[tuple[str, Setting]]) -> Iterator[str]:
    yield from ("| Key | Default | Meaning |", "|---|---|---|")
    for key, declared in settings:
        is_blank = declared.default is None or declared.default in ({}, (), "")
        default = (
            "required"
            if declared.default is ...
            else ""
            if is_blank
            else f"`{as_override(from_python(declared.default, DEFAULT))}`"
        )
        choices = ", ".join(f"`{each}`" for each in _choices(declared.hint))
        meaning = f"{declared.doc} It takes {choices}." if choices else declared.doc
        meaning = meaning.replace("|", r"\|").replace("<", "&lt;")
        yield f"| `{key}` | {default} | {meaning} |"


def _choices(hint: Any) -> list[str]:
    """Returns the words that a setting of the type `hint` is limited to, if it is."""
    kind, args = get_origin(hint), get_args(hint)
    if kind is Literal:
        return list(args)
    others = [each for each in args if each is not NoneType]
    return _choices(others[0]) if kind is Annotated or len(others) == 1 else []


if __name__ == "__main__":
    print(page(), end="")
