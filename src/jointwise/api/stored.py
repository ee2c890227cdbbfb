"""What a pickle of a public object holds: a version, the schema, the options and the fitted numbers.

It names only public classes, so that the private ones are free to change. `migration` reads older forms.
"""

import functools
from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, TypeVar, cast

from ..base.errors import InputError

Method = TypeVar("Method", bound=Callable[..., None])

_VERSION_KEY, _VERSION = "jointwise_format", 1


def versioned(**data: Any) -> dict[str, Any]:
    return {_VERSION_KEY: _VERSION, **data}


def current(state: dict[str, Any], kind: str) -> dict[str, Any]:
    """The state of a pickled object of this public class, in today's form."""
    if _VERSION_KEY not in state:
        from .migration.objects import MIGRATIONS

        return MIGRATIONS[kind](state)
    if state[_VERSION_KEY] > _VERSION:
        raise InputError(
            f"this {kind} was pickled in format {state[_VERSION_KEY]}, but this release reads up to {_VERSION}; "
            "upgrade jointwise"
        )
    return state


def keeps_options(init: Method) -> Method:
    """For an `__init__` whose options are keywords: note them as they were given, whichever it has."""

    @functools.wraps(init)
    def keeping(self: Any, *arguments: Any, **keywords: Any) -> None:
        keywords = {name: _copied(value) for name, value in keywords.items()}
        before = set(vars(self))
        init(self, *arguments, **keywords)
        self._given_options = {name: value for name, value in keywords.items() if name != "schema"}
        self._rebuilt = {"_rebuilt", *vars(self)} - before

    return cast(Method, keeping)


def _copied(option: object) -> object:
    if isinstance(option, Mapping):
        return dict(option)
    return list(option) if isinstance(option, list | Iterator) else option


def state_of(instance: Any, **fitted: Any) -> dict[str, Any]:
    """The state of an object that `keeps_options`, with any attributes that a user or a subclass added."""
    attributes = {
        name: value
        for name, value in vars(instance).items()
        if not name.startswith("_") or not (name in instance._rebuilt or _is_cache(instance, name))
    }
    return versioned(schema=instance.schema, options=dict(instance._given_options), attributes=attributes, **fitted)


if TYPE_CHECKING:
    from functools import cached_property as cached_property
else:

    class cached_property(functools.cached_property):
        """Python 3.11's own holds one lock for all instances, so a server's threads would wait for each other."""

        def __get__(self, instance, owner=None):
            if instance is None:
                return self
            value = instance.__dict__[self.attrname] = self.func(instance)
            return value


def _is_cache(instance: object, name: str) -> bool:
    return isinstance(getattr(type(instance), name, None), functools.cached_property)


def public_values(instance: object) -> dict[str, Any]:
    """Its public attributes, with every cached property that it can work out."""
    cached = [name for name in dir(type(instance)) if _is_cache(instance, name)]
    names = (name for name in dict.fromkeys([*cached, *vars(instance)]) if not name.startswith("_"))
    return {name: getattr(instance, name) for name in names if hasattr(instance, name)}


def rebuild(kind: type[Any], instance: object, state: dict[str, Any]) -> dict[str, Any]:
    """Undo `state_of`, and return the state in today's form, for its fitted numbers."""
    state = current(state, kind.__name__)
    kind.__init__(instance, state["schema"], **state["options"])
    vars(instance).update(state["attributes"])
    return state


def publish(module: Mapping[str, Any]) -> None:
    """Have pickles call what a public module exports by that module's name, wherever it is defined."""
    for name in module["__all__"]:
        module[name].__module__ = module["__name__"]
