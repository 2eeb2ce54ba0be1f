"""FHIR resources as JSON, alone or in a Bundle."""

import json
import re
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from medanno.errors import InputError, first_line, require
from medanno.formats.archives import read_unpacked
from medanno.formats.limits import MAX_NESTING, too_deep
from medanno.formats.text import decode

Json = dict[str, Any]
QUESTIONNAIRE = re.compile(r'"resourceType"\s*:\s*"Questionnaire"|"linkId"\s*:')  # What shows one in a file's start.


def resources_in(path: Path, kinds: Collection[str]) -> list[Json]:
    """The file's resources of these types. Raises if it has none."""
    with laid_out_as(" or ".join(kinds), path):
        outer = _parse(path)
        resources = [outer, *(entry.get("resource", {}) for entry in elements(outer, "entry"))]
        found = [resource for resource in resources if resource.get("resourceType") in kinds]
    require(
        bool(found),
        f"{path}: holds no FHIR {' or '.join(kinds)}; its resourceType is {outer.get('resourceType', 'missing')}. "
        "Check that it is the right file.",
    )
    return found


@contextmanager
def laid_out_as(kind: str, path: Path) -> Iterator[None]:
    """Turns an element of the wrong JSON type into an InputError."""
    try:
        yield
    except (AttributeError, TypeError) as error:
        raise InputError(
            f"{path}: is not laid out as a FHIR {kind} ({first_line(error)}). Check it with a FHIR validator."
        ) from error


def elements(node: Json, key: str) -> list[Json]:
    """The list under that key. Converters from XML write a list of one as the element itself."""
    value = node.get(key) or []
    return [value] if isinstance(value, dict) else value


def nested_concepts(node: Json, key: str, system: str) -> Iterator[tuple[str, Json]]:
    """The concepts under that key at any depth, each with the URL of its code system."""
    for child in elements(node, key):
        if "code" in child:
            yield child.get("system", system).partition("|")[0], child
        yield from nested_concepts(child, key, system)


def _parse(path: Path) -> Json:
    text = decode(read_unpacked(path), path)
    try:
        resource = json.loads(text)
    except json.JSONDecodeError as error:
        raise InputError(f"{path}, line {error.lineno}: is not valid JSON ({error.msg}). Export it again.") from error
    except ValueError as error:  # A number with thousands of digits.
        raise InputError(f"{path}: is not valid JSON ({first_line(error)}). Export it again.") from error
    except RecursionError:
        raise too_deep(path) from None
    level = [resource] if isinstance(resource, dict | list) else []
    for _ in range(MAX_NESTING):
        inner = (child for node in level for child in (node.values() if isinstance(node, dict) else node))
        level = [child for child in inner if isinstance(child, dict | list)]
    if level:
        raise too_deep(path)
    return resource
