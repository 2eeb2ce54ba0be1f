"""Codes into a FHIR Questionnaire's `item.code`. The JSON is edited as text: parsing would turn 1.50 into 1.5."""

import json
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from medanno.errors import require, some_of
from medanno.formats.exports.changes import Change, Code
from medanno.formats.exports.document import Document, Edit, open_document, space_before
from medanno.formats.forms.coded import NARROWER, PART
from medanno.formats.forms.fhir import form_keys, link_id, option_key
from medanno.formats.forms.marks import FHIR_MARK, FHIR_OPTION_CODE
from medanno.formats.forms.options import option_id
from medanno.progress import warn

BETWEEN = re.compile(r"[\s,:\ufeff]*")
EXTRACT = "http://hl7.org/fhir/uv/sdc/StructureDefinition/sdc-questionnaire-observationExtract"
_DECODER = json.JSONDecoder()


class Member(NamedTuple):
    """A JSON value and its place in the text. Of an object or, without a key, of an array."""

    key: str
    start: int
    value_start: int
    end: int
    value: Any


def coded_fhir(path: Path, changes: Mapping[str, Change]) -> bytes:
    document = open_document(path)
    text, edits, left = document.text, [], dict(changes)
    forms = list(_questionnaires(text, text.index("{")))
    keys = form_keys([{key: member.value for key, member in form.items()} for form in forms])
    for key, item in ((key, item) for key, form in zip(keys, forms, strict=True) for item in _questions(text, form)):
        field = link_id(item["linkId"].value)
        fields = (f"{key}/{field}", field)  # The first, where a Bundle's Questionnaires share linkIds.
        for id_ in left.keys() & fields:
            edits += _edits(document, item, item["linkId"], left.pop(id_))
        options = [*_elements(text, item.get("answerOption")), *_elements(text, item.get("option"))]
        for position, option in enumerate(options, 1):
            for id_ in left.keys() & {option_id(own, option_key(option.value, position)) for own in fields}:
                members = {member.key: member for member in _members(text, option.value_start)}
                value = next(member for key, member in members.items() if key.startswith("value"))
                edits += _edits(document, members, value, left.pop(id_), is_option=True)
    if unwritten := [id_ for id_, change in left.items() if change.codes]:
        warn(f"{path}: a ValueSet's options get no codes: {some_of(unwritten)}. Without --into, SSSOM has them.")
    return document.edited(edits)


def _members(text: str, start: int) -> list[Member]:
    members, position = [], _skip(text, start + 1)
    while text[position] not in "]}":
        key, after_key = _DECODER.raw_decode(text, position) if text[start] == "{" else ("", position)
        value, end = _DECODER.raw_decode(text, _skip(text, after_key))
        members.append(Member(key, position, _skip(text, after_key), end, value))
        position = _skip(text, end)
    return members


def _skip(text: str, position: int) -> int:
    found = BETWEEN.match(text, position)
    return found.end() if found else position


def _elements(text: str, member: Member | None) -> list[Member]:
    """Converters from XML write a list of one as the element itself."""
    if member is None or not member.value:
        return []
    return _members(text, member.value_start) if isinstance(member.value, list) else [member]


def _questionnaires(text: str, start: int) -> Iterator[dict[str, Member]]:
    node = {member.key: member for member in _members(text, start)}
    if "resourceType" in node and node["resourceType"].value == "Questionnaire":
        yield node
    for child in (*_elements(text, node.get("entry")), *_elements(text, node.get("resource"))):
        yield from _questionnaires(text, child.value_start)


def _questions(text: str, parent: dict[str, Member]) -> Iterator[dict[str, Member]]:
    for child in _elements(text, parent.get("item")):
        node = {member.key: member for member in _members(text, child.value_start)}
        kind = str(node["type"].value).strip().lower() if "type" in node else ""
        if "linkId" in node and kind not in ("group", "display"):
            yield node
        yield from _questions(text, node)


def _edits(
    document: Document, item: dict[str, Member], link: Member, change: Change, is_option: bool = False
) -> list[Edit]:
    """A new list goes after `link`. An option has room for one Coding only, so ours go into its extensions."""
    text, key = document.text, "extension" if is_option else "code"
    elements = _elements(text, held := item.get(key))
    require(
        all(isinstance(element.value, dict) for element in elements),
        f"{document.path}: the {key} of the item {link.value} is no list of objects. Check it with a FHIR validator.",
    )
    given = [element.value.get("valueCoding", {}) if is_option else element.value for element in elements]

    def names(position: int, code: Code) -> bool:
        return given[position].get("code") == code.code and given[position].get("system") in code.system.fhir

    def entry(coding: dict[str, Any]) -> dict[str, Any]:
        return {"url": FHIR_OPTION_CODE, "valueCoding": coding} if is_option else coding

    ours = {n: mark.get("valueBoolean") is True for n, coding in enumerate(given) if (mark := _mark(coding))}
    revised = change.revised(ours, names, lambda n, system: given[n].get("system") in system.fhir)
    marked = {
        n: _marked(given[n], code, is_option)
        for n, was_confirmed in ours.items()
        for code in change.codes
        if names(n, code) and revised.get(n, True) and (code.is_confirmed or not was_confirmed)
    }
    revised |= {n: True for n, coding in marked.items() if coding != given[n]}
    missing = change.missing(len(elements), names)
    if not revised and not missing:
        return []
    style = _Style(document, link)
    codings = [
        style.dumped(entry(marked[n])) if revised.get(n) else text[element.value_start : element.end]
        for n, element in enumerate(elements)
        if revised.get(n, True)
    ] + [style.dumped(entry(_marked(_coding(code), code, is_option))) for code in missing]
    if held is None:
        return [Edit(link.end, link.end, f',{style.outer}"{key}"{style.colon}{style.array(codings)}')]
    if not codings:  # FHIR forbids an empty array.
        before = [member.end for member in item.values() if member.end <= held.start]
        return [Edit(max(before), held.end, "") if before else Edit(held.start, _skip(text, held.end), "")]
    if not elements or not isinstance(held.value, list):
        return [Edit(held.value_start, held.end, style.array(codings))]
    if not revised:
        end = elements[-1].end
        return [Edit(end, end, "".join(f",{style.inner}{coding}" for coding in codings[len(elements) :]))]
    return [Edit(elements[0].start, elements[-1].end, f",{style.inner}".join(codings))]


class _Style:
    """The indentation and spacing around an item's linkId."""

    def __init__(self, document: Document, link: Member) -> None:
        self.outer = space_before(document.text, link.start)
        self.colon = ": " if document.text[link.value_start - 1] == " " else ":"
        self.step = document.indentation if self.outer.startswith(("\r", "\n")) else None
        self.inner = self.outer + (self.step or "")
        self.is_ascii = not document.encoding.startswith("utf") or document.text.isascii()

    def dumped(self, coding: dict[str, Any]) -> str:
        text = json.dumps(coding, indent=self.step, separators=(",", self.colon), ensure_ascii=self.is_ascii)
        return text.replace("\n", self.inner)

    def array(self, codings: list[str]) -> str:
        return f"[{self.inner}{f',{self.inner}'.join(codings)}{self.outer}]"


def _coding(code: Code) -> dict[str, Any]:
    return {
        "extension": [],
        "system": code.system.fhir[0],
        "code": code.code,
        **({"display": code.name} if code.name else {}),
    }


def _mark(coding: dict[str, Any]) -> dict[str, Any] | None:
    extensions = coding["extension"] if isinstance(coding.get("extension"), list) else []
    return next((held for held in extensions if isinstance(held, dict) and held.get("url") == FHIR_MARK), None)


def _marked(coding: dict[str, Any], code: Code, is_option: bool) -> dict[str, Any]:
    """A code that need not be true of an answer is kept out of the Observations that are extracted from the form."""
    was_confirmed = (_mark(coding) or {}).get("valueBoolean") is True
    is_kept_out = not is_option and (not code.is_confirmed or code.relation in (NARROWER, PART))
    replaced = [FHIR_MARK, *[EXTRACT] * (is_kept_out or not was_confirmed)]
    own = [
        {"url": FHIR_MARK, "valueBoolean": code.is_confirmed},
        *[{"url": EXTRACT, "valueBoolean": False}] * is_kept_out,
    ]
    others = [held for held in coding["extension"] if not isinstance(held, dict) or held.get("url") not in replaced]
    return coding | {"extension": own + others, "userSelected": code.is_confirmed}
