"""Checks of the arguments of modules and DataModules, which are dataclass fields."""

import operator
from collections.abc import Callable
from copy import copy
from dataclasses import MISSING, Field, dataclass, fields, is_dataclass
from functools import cache, reduce
from types import UnionType
from typing import Any, Union, get_args, get_origin

from medanno.errors import InputError
from medanno.lists import as_list, plain_data

PYTHON_ONLY = {"is_flag": False}
"""The metadata of a field that has no flag."""


def is_object(setting: Any) -> bool:
    """Whether it is or holds code, such as a network, a loss or a transform, which no checkpoint stores."""
    return any(map(callable, as_list(setting)))


def python_only(cls: type) -> set[str]:
    """The names of the arguments that have no flag."""
    return {own.name for own in fields(cls) if own.metadata == PYTHON_ONLY} if is_dataclass(cls) else set()


@cache
def with_flag_types(cls: type) -> type:
    """The class, or a subclass for the parser of flags, whose fields take no networks and no callables."""
    changed = [own for own in (fields(cls) if is_dataclass(cls) else ()) if _without_objects(own.type) != own.type]
    annotations = {own.name: _without_objects(own.type) for own in changed}
    members = {"__annotations__": annotations, "__doc__": cls.__doc__, "__module__": __name__}
    subclass = changed and type(cls.__name__, (cls,), members | {own.name: copy(own) for own in changed})
    return dataclass(eq=False, repr=False)(subclass) if subclass else cls


def _without_objects(annotation: Any) -> Any:
    if get_origin(annotation) is list:
        return list[_without_objects(get_args(annotation)[0])]  # type: ignore[misc]
    if get_origin(annotation) not in (Union, UnionType):
        return annotation
    plain = [own for own in get_args(annotation) if get_origin(own) is not Callable and not hasattr(own, "forward")]
    return reduce(operator.or_, map(_without_objects, plain)) if plain else annotation


def default_of(setting: Field[Any]) -> Any:
    return setting.default if setting.default_factory is MISSING else setting.default_factory()


def check_arguments(instance: Any) -> None:
    """Makes the dataclass's fields plain data, and raises InputError for one that does not have its type."""
    for setting in fields(instance):
        given = vars(instance).get(setting.name)
        vars(instance)[setting.name] = plain_data(given)
        if not fits(setting, given):
            raise InputError(
                f"{type(instance).__name__}'s argument `{setting.name}` cannot be {repr(given)[:80]}. "
                f"It takes {str(setting.type).replace('typing.', '').replace('collections.abc.', '')}."
            )


def fits(setting: Field[Any], value: Any) -> bool:
    if value is default_of(setting) or isinstance(setting.type, str):  # A postponed annotation is only text.
        return True
    return any(_has_type(own, setting.type) for own in (plain_data(value), value))


def _has_type(value: Any, annotation: Any) -> bool:
    try:
        _validator(annotation).validate_python((value,), strict=True)
    except ValueError:
        return False
    return True


@cache
def _validator(annotation: Any) -> Any:
    from pydantic import ConfigDict, TypeAdapter

    # In a tuple, because pydantic takes no config beside a bare dataclass.
    return TypeAdapter(tuple[annotation], config=ConfigDict(arbitrary_types_allowed=True))
