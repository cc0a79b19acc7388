"""A JSON Schema of configuration files, for editors.

A file may give any part of a mapping, null to undo a value, a dotted key, or a reference in any
value's place. So nothing is required, and the schema refuses only what no other file could mend.
"""

from __future__ import annotations

import typing
from types import UnionType
from typing import Annotated, Any, Literal, get_args, get_origin

from runner.cli.describe.declared import REGISTRIES, summary
from runner.config.registry import Registry
from runner.config.settings import Component, Setting, Settings
from runner.config.types import AnyCase, Before, Limits
from runner.experiment.sections import SECTIONS
from runner.net.layers import LAYERS
from runner.net.modules import Model
from runner.tasks import TASKS, Task

Schema = dict[str, Any]

_SIMPLE = {int: "integer", float: "number", bool: "boolean"}
_BOUNDS = {"ge": "minimum", "gt": "exclusiveMinimum", "le": "maximum", "lt": "exclusiveMaximum"}
_DEFERRED = {"type": ["null", "string"], "pattern": r"[$^]\(|^[\s(+-]*[.\d]|\w\("}
"""Null, a reference, or the text of an !arith or of a number such as 1e-3."""


def schema() -> Schema:
    """Returns the schema, as draft 7."""
    definitions = {_name(each): _components(each) for each in REGISTRIES}
    layers = {
        "type": ["object", "null", "string"],
        "patternProperties": {r"^[^.]+$": _reference_to(LAYERS)},
    }
    definitions[_name(LAYERS)]["allOf"].append(
        {"if": _has_type("module"), "then": {"properties": {"layers": layers}}}
    )
    definitions[_name(LAYERS)]["properties"]["type"]["examples"].append("module")
    sections = {name: _group(cls) for name, cls in SECTIONS.items()}
    sections["model"]["properties"]["layers"] = layers | {
        "description": Model.declared()["layers"].doc
    }
    sections["dataset"]["properties"]["task"] = _group(Task) | _reference_to(TASKS)
    return {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": "runner",
        "type": ["object", "null"],
        "properties": sections,
        "definitions": definitions,
    }


def _group(cls: type[Settings]) -> Schema:
    found = {
        "description": summary(cls),
        "properties": {k: _setting(f) for k, f in cls.declared().items()},
    }
    if cls.extras == "refuse":
        return found | {"patternProperties": {r"^_|\.|^<<$": {}}, "additionalProperties": False}
    return found


def _components(registry: Registry[Any]) -> Schema:
    """Returns the schema of a registry's components, whose `type` key selects their settings."""
    names = {"type": "string", "examples": list(registry)}  # Aliases and imports are names too.
    cases = [{"if": _has_type(name), "then": _group(cls)} for name, cls in registry.items()]
    return {"examples": list(registry), "properties": {"type": names}, "allOf": cases or [{}]}


def _setting(declared: Setting) -> Schema:
    default = (
        {} if declared.default is ... or declared.default == {} else {"default": declared.default}
    )
    return {"description": declared.doc, **default, **_value(declared.hint, {})}


def _value(hint: Any, bounds: Schema) -> Schema:
    """Returns the schema for a type `hint`. `bounds` holds JSON Schema's limits on a number."""
    kind, args = get_origin(hint), get_args(hint)
    if kind is Annotated:
        for limits in (each.bounds for each in args[1:] if isinstance(each, Limits)):
            bounds = bounds | {_BOUNDS[key]: limits[key] for key in limits.keys() & _BOUNDS}
        inner = _value(args[0], bounds)
        readers = [each for each in args[1:] if isinstance(each, Before) and each is not AnyCase]
        # A `Before` converter accepts other forms too, so then only mappings and lists are checked.
        return {key: inner[key] for key in inner if not (readers and key == "anyOf")}
    if kind in (UnionType, typing.Union):
        choices = [_value(each, bounds) for each in args if each is not type(None)]
        return choices[0] if len(choices) == 1 else {"anyOf": choices}
    if kind is Literal:
        return {"anyOf": [{"enum": list(args)}, _DEFERRED]}
    if kind in (tuple, list):
        return {"items": _value(args[0], {})} if kind is list or args[-1] is ... else {}
    if hint in _SIMPLE:
        words = [{"enum": ["yes", "no", "on", "off"]}] if hint is bool else []
        return {"anyOf": [{"type": _SIMPLE[hint], **bounds}, *words, _DEFERRED]}
    if isinstance(hint, type) and issubclass(hint, Component):
        return _reference_to(next(each for each in REGISTRIES if each.base is hint))
    return _group(hint) if isinstance(hint, type) and issubclass(hint, Settings) else {}


def _name(registry: Registry[Any]) -> str:
    return registry.kind.replace(" ", "_")


def _reference_to(registry: Registry[Any]) -> Schema:
    """Returns a reference to the definition of `registry`."""
    return {"allOf": [{"$ref": f"#/definitions/{_name(registry)}"}]}


def _has_type(name: str) -> Schema:
    return {"type": "object", "properties": {"type": {"const": name}}, "required": ["type"]}
