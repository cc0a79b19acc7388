"""Writes a network as the `model` section of a file that people can read and edit.

Modules are written out one by one, since each now has widths of its own. So every layer keeps its
name, and what the layers of one type share is written once, as a template.
"""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Container, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from runner.config.language import syntax
from runner.config.language.reader import DanglingReference, Section
from runner.config.language.splice import REFERENCE
from runner.config.language.tree import Tagged
from runner.config.settings import Settings
from runner.errors import UserError
from runner.net.layers.joins import Concat
from runner.net.modules import INPUT, OUTPUT
from runner.net.network import Network, Node

_INDENT = "    "


class _Member(NamedTuple):
    """A layer or a module. `result` and `reads` are the full names of tensors."""

    name: str
    nodes: Sequence[Node]
    reads: Sequence[str]
    result: str


def model_text(network: Network, original: Network, name: str) -> str:
    """Returns YAML for a `network`, which is the `original` with fewer channels, by a new `name`.

    It has no overriders, and replaces the layers of any model before it.
    """
    pairs = zip(network.nodes, original.nodes, strict=True)
    definitions = {new.name: _definition(new, old) for new, old in pairs}
    return "".join(f"{line}\n" for line in _Writer(network, definitions).model(name))


def _definition(new: Node, old: Node) -> dict[str, Any]:
    definition = _evaluated(old.definition)
    definition.pop("overrider", None)
    for key, value in _changes(new.layer, old.layer).items():
        if not isinstance(value, dict):  # A normalizer that is a layer may have the key twice.
            own = definition.get("normalizer_params") or {}
            (own if key in own else definition)[key] = value
        else:
            key = key if isinstance(definition[key], dict) else key.replace("_fn", "_params")
            definition[key] = (definition.get(key) or {}) | value
    return definition


def _changes(new: Settings, old: Settings) -> dict[str, Any]:
    """Returns the settings that differ. Those of a component are a mapping under its key."""
    changes: dict[str, Any] = {}
    for (key, value), before in zip(new.as_dict().items(), old.as_dict().values(), strict=True):
        if value is before:
            continue
        if not isinstance(value, Settings):
            changes |= {key: value} if value != before else {}
        elif inner := _changes(value, before):
            changes[key] = inner
    return changes


def _evaluated(section: Section) -> dict[str, Any]:
    """Returns a mapping as plain data. What follows from the dataset alone stays a reference."""
    data = {}
    for key in (key for key in section if not str(key).startswith("_")):
        raw = section.table[key]
        text = raw.text if isinstance(raw, Tagged) else raw if isinstance(raw, str) else ""
        paths = [match[1].strip() for match in REFERENCE.finditer(text)]
        stands_alone = "^(" not in text and all(path.startswith("dataset.") for path in paths)
        if text and stands_alone:
            data[key] = raw
        elif isinstance(raw, Tagged) and raw.tag != "!arith" and callable(section[key]):
            message = "shrink cannot write code that has arguments or references. Spell them out."
            raise UserError(message, section.origin_of(key))
        else:
            with suppress(DanglingReference):  # The layer has taken it as not set.
                value = section[key]
                is_mapping = isinstance(value, Section)
                data[key] = _evaluated(value) if is_mapping else section.reader.plain(value)
    return data


class _Writer:
    def __init__(self, network: Network, definitions: Mapping[str, dict[str, Any]]) -> None:
        self._network = network
        self._texts = {
            name: {syntax.inline(key): syntax.inline(value) for key, value in each.items()}
            for name, each in definitions.items()
        }
        self._readers: dict[str, list[str]] = defaultdict(list)
        for node in network.nodes:
            for name in node.inputs:
                self._readers[name].append(node.name)
        for name in network.outputs.values():
            self._readers[name].append("")
        self._templates = self._find_templates()

    def model(self, name: str) -> Iterator[str]:
        """Yields the lines of the section."""
        network = self._network
        lines = [f"name: {syntax.inline(name)}"]
        for key, names, usual in (
            ("inputs", network.inputs, INPUT),
            ("outputs", network.outputs, OUTPUT),
        ):
            if list(names) != [usual]:
                lines.append(f"{key}: {syntax.inline(list(names))}")
        inputs = {each: each for each in network.inputs}
        header, *body = self._body(network.name, network.nodes, inputs, network.outputs)
        yield "model.layers: null  # Mappings merge, so first drop any earlier model's."
        yield "model.graph: null"
        yield "model:"
        yield from _indented([*lines, header, *_indented(list(self._template_lines())), *body])

    def _find_templates(self) -> dict[str, tuple[str, dict[str, str]]]:
        """Returns an anchor and the commonest settings, for each type that has enough of those."""
        by_type, templates = defaultdict(list), {}
        for texts in self._texts.values():
            by_type[texts["type"]].append(texts)
        taken = {node.name.split("/")[1].removeprefix("_") for node in self._network.nodes}
        for kind, layers in by_type.items():
            keys = [k for k in layers[0] if k != "num_outputs" and all(k in x for x in layers)]
            counts = {key: Counter(x[key] for x in layers).most_common(1)[0] for key in keys}
            shared = {key: text for key, (text, count) in counts.items() if 2 * count > len(layers)}
            if len(layers) > 1 and len(shared) > 2:
                taken.add(anchor := _unused(re.sub(r"\W", "_", kind, flags=re.A), taken))
                templates[kind] = anchor, shared
        return templates

    def _template_lines(self) -> Iterator[str]:
        for anchor, shared in self._templates.values():
            yield f"_{anchor}: &{anchor}"
            yield from _indented([f"{key}: {text}" for key, text in shared.items()])

    def _layer(self, node: Node) -> str:
        texts = self._texts[node.name]
        anchor, shared = self._templates.get(texts["type"], ("", {}))
        own = [f"{key}: {text}" for key, text in texts.items() if shared.get(key) != text]
        return f"{{{', '.join([f'<<: *{anchor}', *own] if anchor else own)}}}"

    def _body(
        self,
        prefix: str,
        nodes: Sequence[Node],
        inputs: Mapping[str, str],
        outputs: Mapping[str, str],
    ) -> Iterator[str]:
        """Yields `layers` and `graph`. `inputs` and `outputs` map its own names to full names."""
        members = self._members(prefix, nodes)
        yield "layers:"
        for each in members:
            key = syntax.inline(each.name)
            if each.nodes[0].name == f"{prefix}/{each.name}":
                yield f"{_INDENT}{key}: {self._layer(each.nodes[0])}"
            else:
                yield f"{_INDENT}{key}:"
                yield from _indented(_indented(list(self._module(prefix, each))))
        yield "graph:"
        entries = _entries(members, inputs, outputs)
        yield from _indented([f"- {syntax.inline(each)}" for each in entries])

    def _module(self, prefix: str, module: _Member) -> Iterator[str]:
        taken = {each.name for each in self._members(f"{prefix}/{module.name}", module.nodes)}
        numbers = ["", *range(2, 1 + len(module.reads))]
        names = [_unused(f"{INPUT}{number}", taken) for number in numbers]
        output = _unused(OUTPUT, taken)
        yield "type: module"
        if names != [INPUT]:
            yield f"inputs: {syntax.inline(names)}"
        if output != OUTPUT:
            yield f"outputs: [{output}]"
        inputs = dict(zip(names, module.reads, strict=True))
        yield from self._body(
            f"{prefix}/{module.name}", module.nodes, inputs, {output: module.result}
        )

    def _members(self, prefix: str, nodes: Sequence[Node]) -> list[_Member]:
        """Returns the layers and modules directly within `prefix`, in running order."""
        by_name, members = defaultdict(list), []
        for node in nodes:
            by_name[node.name.removeprefix(f"{prefix}/").split("/")[0]].append(node)
        for name, own in by_name.items():
            inside = {node.name for node in own}
            reads = [each for node in own for each in node.inputs if each not in inside]
            if own[0].name != f"{prefix}/{name}":
                reads = list(dict.fromkeys(reads))
            result = next(x.name for x in own if not inside.issuperset(self._readers[x.name]))
            members.append(_Member(name, own, reads, result))
        return members


def _entries(
    members: Sequence[_Member], inputs: Mapping[str, str], outputs: Mapping[str, str]
) -> list[dict[str, Any]]:
    """Returns the `graph` of some members. Those that only feed each other share an entry."""
    local = {full: name for name, full in inputs.items()} | {x.result: x.name for x in members}
    uses = Counter(local[name] for each in members for name in each.reads)
    uses.update(local[name] for name in outputs.values())
    order, taken = [each.name for each in members], {*local.values(), *outputs}
    entries: list[dict[str, Any]] = []

    def add(sources: list[str], layers: list[str], target: str) -> None:
        if entries and sources == [entries[-1]["to"]] and uses[sources[0]] == 1:
            entries[-1] |= {"with": entries[-1]["with"] + layers, "to": target}
        else:
            source = sources[0] if len(sources) == 1 else sources
            entries.append({"from": source, "with": layers, "to": target})

    for each in members:
        sources = [local[name] for name in each.reads]
        is_concat = isinstance(each.nodes[0].layer, Concat) and each.nodes[0].name == each.result
        if is_concat and sources != [name for name in order if name in sources and uses[name] == 1]:
            # As in mayo, a concat keeps the written order only if nothing else reads its sources.
            for place, source in enumerate(sources):
                taken.add(alias := _unused(f"{each.name}_{place}", taken))
                entries.append({"from": source, "with": [], "to": alias})
                sources[place] = alias
        add(sources, [each.name], each.name)
    for name, full in outputs.items():
        if name != local[full]:
            add([local[full]], [], name)
    return [{key: value for key, value in each.items() if value} for each in entries]


def _unused(name: str, taken: Container[str]) -> str:
    while name in taken:
        name += "_"
    return name


def _indented(lines: Sequence[str]) -> list[str]:
    return [_INDENT + line for line in lines]
