"""Config: a configuration merged from YAML files and `key=value` overrides, in order."""

from __future__ import annotations

import copy
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from runner import shipped
from runner.config import plugins
from runner.config.cores import usable_cores
from runner.config.language import syntax
from runner.config.language.merge import merge
from runner.config.language.names import NAMES
from runner.config.language.override import parse_value
from runner.config.language.reader import DanglingReference, Reader
from runner.config.language.spelling import text_of, value_of
from runner.config.language.tree import Items, Table, drop_spellings, from_python
from runner.config.settings import fill_defaults
from runner.config.system import System
from runner.config.text import read_text
from runner.errors import DEFAULT, Origin, UserError, brief, nearest, redacted, suggest

SUFFIXES = (".yaml", ".yml", ".py")
IMPORT = "_import"
MAX_IMPORTS = 200
"""How many files one file may import, directly or not."""
_YIELDING = {
    shipped.DATASETS: [("system", "batch_size_per_gpu"), ("system", "max_epochs")],
    shipped.TRAINERS: [("train", "_finetune_rate")],
}
"""For folders of shipped files, the keys in which those give way to any other file."""


def names_file(word: str) -> bool:
    """Tells whether a command-line word names a file. One with `=` must exist to count."""
    return word.lower().endswith(SUFFIXES) and ("=" not in word or os.path.isfile(word))


class Config:
    """A configuration, built from files and `key=value` overrides, left to right.

        config = Config("lenet5.yaml", "digits.yaml", "system.num_gpus=2")
        config["train.learning_rate"] = 0.01
        config["model.name"]  # 'lenet5'

    Args:
        *words: Files and overrides, as on the command line.
        allow_code: Whether plug-in files, `!eval`, `!exec` and Python imports may run.

    Raises:
        UserError: From any method, for a mistake in a file, an override or a reference.
    """

    def __init__(self, *words: str | os.PathLike[str], allow_code: bool = False) -> None:
        self._root = Table(DEFAULT)
        self._allow_code = allow_code
        self._plugins: dict[str, None] = {}
        self._overruled_moments: dict[tuple[str, Origin], Any] = {}
        plugins.load_installed()
        self._merge(Table(DEFAULT))
        for word in words:
            if isinstance(word, str) and "=" in word and not names_file(word):
                self.override(word)
            else:
                self.load(word)

    def load(self, file: str | os.PathLike[str]) -> None:
        """Merges a YAML file, your own or a shipped one, or imports a plug-in's `.py` file."""
        self._load(_find(os.fspath(file), Path(), None), chain=(), imported=[])

    def override(self, word: str) -> None:
        """Merges `dotted.key=value`, where the value may be YAML but has no comments."""
        origin = Origin(word, kind="argument")
        key, equals, text = word.partition("=")
        if not equals:
            raise UserError("an override needs the form key=value.", origin)
        self._set(key.strip(), parse_value(text, origin), origin)

    def __setitem__(self, key: str, value: Any) -> None:
        """Merges Python data at a dotted key, as an override does."""
        origin = Origin(f"{key}={brief(value)}", kind="argument")
        self._set(key, from_python(value, origin), origin)

    def __getitem__(self, key: str) -> Any:
        """Returns the value at a dotted key as plain data, with its references evaluated."""
        if key not in self:
            raise KeyError(key)
        reader = reader_of(self)
        return reader.plain(reader.lookup(key))

    def __contains__(self, key: str) -> bool:
        try:
            reader_of(self).lookup(key)
        except DanglingReference as error:
            return error.origin is not None  # The key exists, but a reference in it is broken.
        return True

    @property
    def allow_code(self) -> bool:
        """Whether this configuration may run Python code."""
        return self._allow_code

    def copy(self) -> Config:
        """Returns an independent copy."""
        return copy.deepcopy(self)

    def to_yaml(self) -> str:
        """Returns the merged configuration, with references and tags left unevaluated.

        Passwords in URLs are left out.
        """
        imports = syntax.dump({IMPORT: list(self._plugins)}) if self._plugins else ""
        return redacted(imports + syntax.dump(self._root))

    def _set(self, key: str, value: Any, origin: Origin) -> None:
        if not all(key.split(".")):
            raise UserError("an override needs a key, such as system.num_gpus=2.", origin)
        update = Table(origin)
        update.put(key, value, origin)
        self._merge(update)

    def _merge(self, update: Table) -> None:
        merge(self._root, update)
        fill_defaults(self._root, "system", System)
        for section, key in (name.split(".") for name in NAMES):
            if isinstance(table := self._root.get(section), Table):
                text_of(table.get(key))  # So that `to_yaml` quotes it.

    def _load(self, path: Path, chain: tuple[Origin, ...], imported: list[Path]) -> None:
        """Merges the files that `path` imports, and then `path` itself.

        Args:
            chain: The `_import` entries that led to this file, outermost first.
            imported: Collects every file imported so far, to enforce `MAX_IMPORTS`.
        """
        if path.suffix.lower() == ".py":
            plugins.load_file(path, chain[-1] if chain else None, allowed=self._allow_code)
            self._plugins[str(path.resolve())] = None
            return
        try:
            table = _read(path)
            names = _imports(table)
            files = [(_find(name, path.parent, origin), origin) for name, origin in names]
        except UserError as error:
            trail = "".join(f"\n  imported from {origin}" for origin in reversed(chain))
            raise UserError(error.message + trail, error.origin) from None
        for file, origin in files:
            imported.append(file)
            if any(file.samefile(link.source) for link in (*chain, origin)):
                cycle = " -> ".join(map(str, (*chain, origin, file)))
                raise UserError(
                    f"imports form a cycle: {cycle}. Remove one, or if it means a shipped file "
                    "of the same name, add its folder, as in datasets/digits.yaml.",
                    origin,
                )
            if len(imported) > MAX_IMPORTS:
                raise UserError(f"more than {MAX_IMPORTS} imports in all. Use fewer.", origin)
            self._load(file, (*chain, origin), imported)
        self._drop_defaults(table)
        pretrained = self._moment_of_model() if _lies_in(shipped.DATASETS, table.origin) else None
        self._merge(table)
        if pretrained is not None:  # Weights need the moments that they were trained with.
            task = self._root["dataset"]["task"]
            for key, value in task["moment"].items():
                if key in pretrained:
                    self._overruled_moments[key, pretrained.origin_of(key)] = value
            task.put("moment", pretrained, pretrained.origin)

    def _moment_of_model(self) -> Table | None:
        """Returns a copy of `dataset.task.moment`, if it is `fixed` or a shipped model's."""
        moment = self._moment()
        origins = (origin for history in moment.history.values() for origin in history)
        is_shipped = any(_lies_in(shipped.MODELS, origin) for origin in origins)
        return copy.deepcopy(moment) if is_shipped or value_of(moment.get("fixed")) else None

    def _moment(self) -> Table:
        """Returns `dataset.task.moment`, or an empty table if that is no mapping."""
        node: Any = self._root
        for key in ("dataset", "task", "moment"):
            node = node.get(key) if isinstance(node, Table) else None
        return node if isinstance(node, Table) else Table(DEFAULT)

    def _drop_defaults(self, file: Table) -> None:
        """Removes from a shipped file the defaults that something else has set."""
        for folder in (each for each in _YIELDING if _lies_in(each, file.origin)):
            for name, key in _YIELDING[folder]:
                section = self._root.get(name)
                if not isinstance(section, Table) or key not in section:
                    continue
                if (origin := section.origin_of(key)) != DEFAULT and not _lies_in(folder, origin):
                    file.get(name, {}).pop(key, None)


def reader_of(config: Config, given: Mapping[str, Any] | None = None) -> Reader:
    """Returns a Reader of `config`. `given` maps dotted paths to the values that `$(...)` gets."""
    for_null = {"system.preprocess.num_threads": usable_cores()}
    return Reader(config._root, allow_code=config.allow_code, given=given, for_null=for_null)


def with_section_of(config: Config, key: str, other: Config) -> Config:
    """Returns a copy in which the top-level section `key` is that of `other`."""
    mixed = config.copy()
    mixed._root.put(key, copy.deepcopy(other._root.get(key)), other._root.origin_of(key))
    return mixed


def without_spellings(config: Config) -> Config:
    """Returns a copy that reads as in the first release, where the name `0123` was `83`."""
    former = config.copy()
    drop_spellings(former._root)
    return former


def with_moment_of_dataset(config: Config) -> Config:
    """Returns a copy in which a shipped dataset's moments replace those of a model before it."""
    former = config.copy()
    moment = former._moment()
    for key in moment:
        moment[key] = former._overruled_moments.get((key, moment.origin_of(key)), moment[key])
    return former


def _lies_in(folder: Path, origin: Origin) -> bool:
    return origin.kind == "file" and Path(origin.source).resolve().is_relative_to(folder.resolve())


def _read(path: Path) -> Table:
    origin = Origin(str(path))
    data = syntax.parse(read_text(path, max_bytes=syntax.MAX_FILE_BYTES), origin, spellings=True)
    if data is not None and not isinstance(data, Table):
        raise UserError(f"the file must hold 'key: value' pairs, not {brief(data)}.", origin)
    return Table(origin) if data is None else data


def _imports(table: Table) -> list[tuple[str, Origin]]:
    """Removes `_import` from `table`, and returns each file name with where it was written."""
    origin, value = table.origin_of(IMPORT), table.pop(IMPORT, None)
    if value is None:
        return []
    names = (
        list(zip(value, value.origins, strict=True))
        if isinstance(value, Items)
        else [(value, origin)]
    )
    for name, place in names:
        if not isinstance(name, str) or not name.strip():
            raise UserError(f"_import takes file names, not {brief(name)}.", place)
    return names


def _find(name: str, folder: Path, origin: Origin | None) -> Path:
    """Returns the file `name` relative to `folder`, or else the shipped file of that name."""
    given = folder / os.path.expanduser(name)
    # os.path answers False for an impossible name, where pathlib raises.
    if os.path.exists(given):
        return given
    if found := shipped.find(name):
        return found
    beside = given.parent.glob("*.y*ml") if os.path.isdir(given.parent) else []
    known = [path.name for path in (*beside, *shipped.files())]
    stems = nearest(given.stem, {Path(each).stem for each in known})
    close = [each for each in known if Path(each).stem in stems]
    hint = suggest(given.name, close) if close else "`runner --help` lists the shipped files."
    raise UserError(
        f"there is no file {brief(name)}: not in {given.parent.absolute()}, and not among the "
        f"shipped files. {hint}",
        origin,
    )
