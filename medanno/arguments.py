"""Checks of the arguments of modules and DataModules, which are dataclass fields."""

from dataclasses import MISSING, Field, fields, is_dataclass
from functools import cache
from typing import Any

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
