"""OBO flat files: each term's label and synonyms."""

import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from medanno.errors import InputError
from medanno.formats.terminologies.lines import numbered_lines
from medanno.formats.terminologies.names import Name, Scan

SYNONYM = re.compile(r'"((?:[^"\\]|\\.)*)"\s*(EXACT|BROAD|NARROW|RELATED)?([^\[{!]*)')  # Text, scope and type.
SYNONYM_TAGS = {"synonym": "related"} | {f"{old}_synonym": old for old in ("exact", "broad", "narrow", "related")}
WITHDRAWN_TYPE = re.compile("(?i)obsolete|deprecated|discarded|exclude")
LANGUAGE = re.compile(r'\{[^{}]*\blang(?:uage)?\s*=\s*"?([\w-]+)')
COMMENT = re.compile(r'(\s+\{[^{}]*="[^{}]*\})?(\s+!(\s.*)?)?$')  # With the modifiers before it.


def read_obo(path: Path, scan: Scan) -> Iterator[Name]:
    for kind, place, tags in _stanzas(path):
        if kind != "[Term]":
            continue
        if not (id_ := _value(tags, "id")):
            raise InputError(f"{place}: the term has no id. Give it one, or remove it.")
        obsolete = _value(tags, "is_obsolete").lower() == "true"
        synonyms = [(scope, line) for tag, scope in SYNONYM_TAGS.items() for line in tags[tag]]
        scan.counts.update(terms=1, obsolete=int(obsolete), synonyms=0 if obsolete else len(synonyms))
        names = [("label", COMMENT.sub("", line), line, "") for line in tags["name"]]
        for scope, line in synonyms:
            if not (found := SYNONYM.match(line)):
                raise InputError(f"{place}: a synonym of {id_} is not in double quotes. Put it in them.")
            names.append((f"synonym-{(found[2] or scope).lower()}", found[1], line, found[3]))
        prefix = id_.partition(":")[0] if ":" in id_ else path.stem
        for role, text, line, type_ in names:
            language = "".join(LANGUAGE.findall(line)[:1])
            suppressed = obsolete or bool(WITHDRAWN_TYPE.search(type_))
            if (name := _unescape(text)) and scan.keeps(f"{prefix}:{role}", language, suppressed):
                yield Name(id_, name, f"{prefix}:{role}", id_)


def obo_release(path: Path) -> str:
    _, _, header = next(_stanzas(path))
    return _value(header, "data-version") or _value(header, "date")


def _stanzas(path: Path) -> Iterator[tuple[str, str, dict[str, list[str]]]]:
    """(kind, place, values by tag). The header comes first."""
    kind, start = "", 1
    tags: dict[str, list[str]] = defaultdict(list)
    for number, line in numbered_lines(path):
        if heading := re.match(r"\s*(\[\w+\])", line):
            yield kind, f"{path}, line {start}", tags
            kind, start, tags = heading[1], number, defaultdict(list)
        else:
            tag, _, value = line.partition(":")
            tags[tag.strip()].append(value.strip())
    yield kind, f"{path}, line {start}", tags


def _value(tags: dict[str, list[str]], tag: str) -> str:
    return _unescape(COMMENT.sub("", tags[tag][0])) if tags[tag] else ""


def _unescape(text: str) -> str:
    return re.sub(r"\\(.)", lambda escape: " " if escape[1] in "ntW" else escape[1], text).strip()
