"""A checkpoint sends no text to a remote service unless the user names that service again.

A system that the user has constructed names its own translator. One that comes from a checkpoint names none.
"""

from typing import Any

from medanno.errors import require
from medanno.lists import as_list
from medanno.translators import load_translator


def services_in(translator: Any) -> set[str]:
    """The names in a `translator` setting, less a chat model's own."""
    return {name.lower().partition(":")[0] for name in as_list(translator or [])}


def named_services(system: Any) -> set[str]:
    """Those that the user has named for the system, or for any of its members."""
    own = (
        services_in(getattr(part, "translator", None)) if part.services is None else part.services
        for part in system.walk()
    )
    return set().union(*own)


def require_named_services(system: Any) -> None:
    """Comes before any question is translated."""
    used, named = {getattr(encoder, "translator", None) for encoder in system.all_encoders()}, named_services(system)
    remote = [name for name in used if name and not services_in(name) <= named and load_translator(name).is_remote]
    wanted = sorted(services_in(remote))
    flag = f"[{','.join(wanted)}]" if len(wanted) > 1 else "".join(wanted)
    other = "" if system.members else " Or name a local translator, such as opus-mt."
    require(
        not wanted,
        f"The checkpoint would send the questions to {' and '.join(wanted)}, which you have not named. "
        f"To allow that, add --model.translator {flag}.{other}",
    )
