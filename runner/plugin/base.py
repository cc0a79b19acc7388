"""How a plug-in's class joins runner without depending on its inner classes.

A plug-in subclasses a thin public base, such as `Layer`, which has only the documented members.
An `Adapter` subclasses runner's own class of that kind, and calls the plug-in. The two share no
names, so the inner classes can gain members and settings without breaking any plug-in. The public
bases must never gain one: a plug-in may already use that name for something else.
"""

from __future__ import annotations

import functools
from collections.abc import Iterable, Iterator, Mapping
from types import NoneType
from typing import Any, ClassVar, Literal, get_args, get_origin

from runner.config.registry import Registry
from runner.config.settings import Setting, Settings, declared_in
from runner.errors import Origin, UserError, brief, listing
from runner.lazy import Tensor, tf

_OWN = "plugin."
"""Starts the names under which an adapter holds its plug-in's settings. No member can have one."""


class Plugin:
    """What all the public bases have. Settings are attributes, and cannot be changed."""

    @classmethod
    @functools.cache
    def __adapter__(cls) -> type[Adapter]:
        """Lets a registry use a class that a file imports by name, without `register`."""
        return adapter_for(cls)

    def __init__(self, **values: Any) -> None:
        self.__adapter__()(**{_OWN + name: value for name, value in values.items()}).bind(self)

    def __setattr__(self, name: str, value: Any) -> None:
        raise AttributeError(f"settings cannot be changed, so neither can {name!r}")

    def origin(self, key: str = "") -> Origin:
        """Returns the place that set `key`, or else the place of all its settings."""
        return adapter_of(self).origin(key)

    def check_together(self) -> None:
        """Raises ValueError if settings that are each valid contradict each other."""


class Adapter(Settings):
    """Stands for a plug-in within runner. Each direct subclass is for one kind of plug-in."""

    public: ClassVar[type[Plugin]]
    """The base class of that kind."""
    required: ClassVar[tuple[str, ...]] = ()
    """The members that a plug-in must define."""
    registry: ClassVar[Registry[Any] | None] = None
    plugin_class: ClassVar[Any]

    @functools.cached_property
    def plugin(self) -> Any:
        """An instance of the plug-in's class, with these settings."""
        return self.bind(object.__new__(self.plugin_class))

    def bind(self, plugin: Plugin) -> Plugin:
        """Gives `plugin` its own settings, and those of its kind whose names it does not use."""
        for name in (declared.name for declared in self.declared().values()):
            if name.startswith(_OWN) or not hasattr(type(plugin), name):
                vars(plugin)[name.removeprefix(_OWN)] = getattr(self, name)
        vars(plugin)[_OWN] = self
        return plugin

    def check_together(self) -> None:
        super().check_together()
        self.plugin.check_together()

    @classmethod
    def mistakes_in(cls, plugin: Any) -> Iterator[str]:
        """Yields what is wrong with a plug-in's class. Each text goes on from its name."""
        members = {
            k for each in plugin.__mro__ if each not in cls.public.__mro__ for k in vars(each)
        }
        if missing := [name for name in cls.required if name not in members]:
            yield f"must define {listing(missing)}."
        if "__init__" in members:
            yield "cannot have an __init__. Declare settings, and use functools.cached_property."
        for key, declared in _settings_of(plugin).items():
            if hasattr(cls.public, name := declared.name):
                yield (
                    f"would hide {cls.public.__name__}.{name} with a setting. Rename that; files "
                    f"can still say {name} if it has key={name!r}."
                )
            if key == "type" and cls.registry is not None:
                yield f"cannot have the setting 'type', which names the {cls.registry.kind}."
            if not _is_plain(declared.hint):
                yield (
                    f"gives {key!r} a type that files cannot. Use int, float, bool, str, a "
                    "Literal, or a list[...], tuple[...] or union of those."
                )

    @classmethod
    def constants_of(cls, plugin: Any) -> dict[str, Any]:
        """Returns the inner class's constants that follow from those of a plug-in's class."""
        return {}

    def breach(self, method: str, found: object, wanted: str) -> UserError:
        """Returns the error for a plug-in's `method` that gives something else than is `wanted`."""
        message = f"{type(self).__name__}.{method} gives {brief(found)}, and must give {wanted}."
        return UserError(message, self.origin("type"))

    def per_example(self, method: str, values: Tensor, batch: Mapping[str, Tensor]) -> Tensor:
        """Returns what `method` gave as float32, if it has a number for each example of `batch`."""
        wanted = next(iter(batch.values())).shape[:1]
        if (shape := getattr(values, "shape", values)) != wanted:  # Broadcasting would hide that.
            raise self.breach(method, shape, f"a number for each example: {wanted}")
        return tf.cast(values, tf.float32)

    def verdicts(self, found: Any, batch: Mapping[str, Any]) -> list[Any]:
        """Returns what `judge` gave as plain data, if it has a verdict on each example."""
        verdicts = as_data(list(found) if isinstance(found, Iterable) else found)
        if not isinstance(verdicts, list) or len(verdicts) != len(next(iter(batch.values()))):
            raise self.breach("judge", verdicts, "a verdict for each example")
        return verdicts


def adapter_for(plugin: Any) -> type[Adapter]:
    """Returns the class that stands for a plug-in's class, or raises a UserError for a mistake.

    It has the plug-in's name, and its settings besides those of its kind. Where both have a key,
    the plug-in gets what files say, and runner's own setting keeps its default.
    """
    kinds = Adapter.__subclasses__()
    matches = (
        each for each in kinds if isinstance(plugin, type) and issubclass(plugin, each.public)
    )
    if (kind := next(matches, None)) is None:
        names = listing(sorted(each.public.__name__ for each in kinds), 20)
        raise UserError(f"only a subclass of one of runner.plugin's {names} can be registered.")
    for mistake in kind.mistakes_in(plugin):
        raise UserError(f"{plugin.__name__} {mistake}")
    own = {k: each._replace(name=_OWN + each.name) for k, each in _settings_of(plugin).items()}
    declared, displaced = kind.declared() | own, (v for k, v in kind.declared().items() if k in own)
    members = {
        **{each.name: each.convert(each.default) for each in displaced},
        **kind.constants_of(plugin),
        "declared": classmethod(lambda cls: declared),
        "plugin_class": plugin,
        "__module__": plugin.__module__,
        "__doc__": plugin.__doc__,
    }
    return type(plugin.__name__, (kind,), members)


def adapter_of(plugin: Plugin) -> Any:
    """Returns the adapter that an instance of a plug-in's class is bound to."""
    return vars(plugin)[_OWN]


def as_data(value: Any) -> Any:
    """Returns what a plug-in gave as plain Python data, which workers can exchange."""
    if isinstance(value, Mapping):
        return {key: as_data(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(as_data, value))
    return value.tolist() if hasattr(value, "tolist") else value


def _settings_of(plugin: type) -> dict[str, Setting]:
    return {k: each for base in reversed(plugin.__mro__) for k, each in declared_in(base).items()}


def _is_plain(hint: Any) -> bool:
    """Tells whether a file can give a value of the type `hint`."""
    if get_origin(hint) is None:
        return hint in (int, float, bool, str, NoneType, ...)
    if hasattr(hint, "__metadata__"):
        return _is_plain(get_args(hint)[0])
    return get_origin(hint) is Literal or all(map(_is_plain, get_args(hint)))
