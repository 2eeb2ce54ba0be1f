"""Systems by the stable names that recipes and checkpoints hold."""

from collections.abc import Callable, Iterator
from functools import cache
from importlib import import_module
from typing import TYPE_CHECKING, Any, TypeVar

from medanno.errors import InputError, did_you_mean, first_line, require

if TYPE_CHECKING:
    from medanno.models.base import System

ENTRY_POINT = "medanno.systems"
SYSTEMS: dict[str, type["System"]] = {}
Registered = TypeVar("Registered", bound=type)


def register(name: str) -> Callable[[Registered], Registered]:
    """A class decorator that gives a system its name, such as concepts/mine."""
    require(isinstance(name, str) and bool(name), 'register needs a name, as in: @medanno.register("concepts/mine")')

    def named(cls: Any) -> Any:
        base = import_module("medanno.models").System
        require(isinstance(cls, type) and issubclass(cls, base), f"{name} must be a subclass of medanno.models.System.")
        require(cls.__hash__ is not None, f"{cls.__name__} must be declared with @dataclass(eq=False, repr=False).")
        known = SYSTEMS.get(name, cls)
        # A notebook's cell, or a spawned process, defines the same class again.
        is_same = known.__qualname__ == cls.__qualname__ and not known.__module__.startswith("medanno.")
        require(known is cls or is_same, f"The name {name} belongs to {known.__name__}. Choose another.")
        SYSTEMS[name] = cls
        return cls

    return named


@cache
def _load_systems() -> None:
    """Ours, and those of installed packages. An entry point names a module that registers, or a class."""
    from importlib.metadata import entry_points

    from medanno.progress import warn

    import_module("medanno.models")
    for point in entry_points(group=ENTRY_POINT):
        try:
            if isinstance(loaded := point.load(), type) and loaded not in SYSTEMS.values():
                register(point.name)(loaded)
        except Exception as error:  # One broken package must not stop every other system.
            warn(f"The entry point {point.name} = {point.value} cannot be loaded ({first_line(error)}).")


def registered_systems() -> dict[str, type["System"]]:
    _load_systems()
    return SYSTEMS


def system_class(name: str) -> type["System"]:
    """A class that is not registered goes by its own name, and is found once something else has imported it."""
    if name in (systems := registered_systems()):
        return systems[name]
    known = {cls.__qualname__: cls for cls in _subclasses(import_module("medanno.models").System)}
    if name not in known:
        raise InputError(
            f"Unknown system {name}.{did_you_mean(name, systems)} If it is your own, add --import FILE, or import "
            f"its file in your script. The systems are: {', '.join(systems)}."
        )
    return known[name]


def system_name(system: "System") -> str:
    names = {(cls.__module__, cls.__qualname__): name for name, cls in reversed(registered_systems().items())}
    return names.get((type(system).__module__, type(system).__qualname__), type(system).__qualname__)


def _subclasses(cls: Any) -> Iterator[type]:
    for subclass in cls.__subclasses__():
        if not subclass.__module__.startswith("medanno."):
            yield subclass
        yield from _subclasses(subclass)
