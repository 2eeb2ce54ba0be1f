"""FHIR Questionnaire as JSON (STU3 to R5), alone or in a Bundle."""

import unicodedata
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from medanno.errors import InputError, did_you_mean
from medanno.formats.fhir import Json, elements, laid_out_as, nested_concepts, resources_in
from medanno.formats.forms.coded import Annotation
from medanno.formats.forms.items import Contents, Item, Option, Texts, of_all_forms, one_line, wording
from medanno.formats.forms.marks import FHIR_MARK, FHIR_OPTION_CODE
from medanno.formats.languages import language_tag
from medanno.formats.terminologies.code_systems import BY_URI, concept_id_of
from medanno.lists import as_list

CHOICE_TYPES = {"choice", "open-choice", "coding"}
ITEM_TYPES = {"group", "display", "question", "boolean", "decimal", "integer", "quantity", "date", "datetime", "time"}
ITEM_TYPES |= {"string", "text", "url", "attachment", "reference", *CHOICE_TYPES}


def read_fhir(path: Path) -> Contents:
    counts = Counter(items=0, choice=0, coded=0)
    with laid_out_as("Questionnaire", path):
        forms = resources_in(path, ["Questionnaire"])
        beside = [own for own in resources_in(path, ["Questionnaire", "ValueSet"]) if own["resourceType"] == "ValueSet"]
        forms = [form | {"contained": elements(form, "contained") + beside} for form in forms]
        items = [list(_walk(form, form, _outermost(form, path), counts)) for form in forms]
    return Contents(of_all_forms(dict(zip(form_keys(forms), items, strict=True))), dict(counts))


def form_keys(forms: Sequence[Json]) -> list[str]:
    """What tells a Bundle's Questionnaires apart: their ids, else their names, else their positions."""
    for key in ("id", "name"):
        if all(keys := [link_id(form.get(key) or "") for form in forms]) and len(set(keys)) == len(keys):
            return keys
    return [str(position) for position in range(1, len(forms) + 1)]


def link_id(written: object) -> str:
    return unicodedata.normalize("NFC", str(written).encode(errors="replace").decode()).strip()


def _outermost(form: Json, path: Path) -> Item:
    name = one_line(str(form.get("title") or form.get("name") or form.get("id") or ""))
    return Item("", {}, name or path.stem, str(path))


def _walk(form: Json, node: Json, around: Item, counts: Counter[str]) -> Iterator[Item]:
    """The questions below `node`. `around` holds what they inherit."""
    language = language_tag(form.get("language") or "")
    for child in elements(node, "item"):
        counts["items"] += 1
        texts = _texts(child, "text", language)
        hidden = around.hidden or any(flag.get("valueBoolean") is True for flag in _extensions(child, "-hidden"))
        inner = replace(around, hidden=hidden)
        kind, place = child.get("type", "string").strip().lower(), f"{around.place}, item {counts['items']}"
        if kind not in ITEM_TYPES:
            raise InputError(
                f"{place}: {kind!r} is no type of item. Use one of FHIR's.{did_you_mean(kind, ITEM_TYPES)}"
            )
        if kind == "group":
            inner = replace(inner, section=texts, outer=(*around.outer, around.section)) if texts else inner
        elif kind != "display":
            counts["choice"] += kind in CHOICE_TYPES
            counts["coded"] += bool(child.get("code"))
            id_ = child.get("linkId")
            options = tuple(option for option in _options(form, child, language) if option.texts)
            own = replace(inner, texts=texts, place=place, options=options, codes=_codes(child.get("code")))
            yield replace(own, id="" if id_ is None else link_id(id_))
            inner = replace(inner, parent=texts or around.parent)
        yield from _walk(form, child, inner, counts)


def option_key(option: Json, position: int) -> str:
    coding = option.get("valueCoding")
    return link_id(coding["code"]) if isinstance(coding, dict) and coding.get("code") else str(position)


def _codes(codings: object) -> tuple[Annotation, ...]:
    """Whatever is no Coding is left to a validator."""
    return tuple(
        Annotation(concept_id_of(str(own.get("system", "")), str(own["code"])), one_line(str(own.get("display", ""))))
        for own in as_list(codings)
        if isinstance(own, dict) and own.get("code")
        if all(mark.get("valueBoolean") is True for mark in _extensions(own, FHIR_MARK))
    )


def _options(form: Json, item: Json, language: str) -> Iterator[Option]:
    for position, option in enumerate(elements(item, "answerOption") + elements(item, "option"), 1):
        added = [extension.get("valueCoding") for extension in _extensions(option, FHIR_OPTION_CODE)]
        for key in filter(lambda key: key.startswith("value"), option):
            value = option[key]
            texts = _texts(value, "display", language) if isinstance(value, dict) else _texts(option, key, language)
            is_known = (
                isinstance(value, dict) and str(value.get("system")) in BY_URI
            )  # Else it is the form's own value.
            yield Option(option_key(option, position), texts, _codes([*[value] * is_known, *added]))
    # STU3 has options.reference.
    named = str(item.get("answerValueSet") or "".join(own.get("reference", "") for own in elements(item, "options")))
    for value_set in elements(form, "contained"):
        if named.partition("|")[0] in (
            f"#{value_set.get('id')}",
            f"ValueSet/{value_set.get('id')}",
            value_set.get("url"),
        ):
            yield from _listed_options(value_set, language_tag(value_set.get("language") or language))
            return


def _listed_options(value_set: Json, language: str) -> Iterator[Option]:
    parts = elements(value_set.get("compose", {}), "include")
    listed = [pair for part in parts for pair in nested_concepts(part, "concept", part.get("system", ""))]
    for system, concept in list(nested_concepts(value_set.get("expansion", {}), "contains", "")) or listed:
        texts = _texts(concept, "display", language)
        for other in elements(concept, "designation"):
            if (tag := language_tag(other.get("language") or language)) not in texts:
                texts |= wording(other.get("value") or "", tag)
        if not concept.get("abstract"):
            yield Option(link_id(concept["code"]), texts, _codes([concept | {"system": system}] * (system in BY_URI)))


def _texts(node: Json, key: str, language: str) -> Texts:
    value = node.get(key)
    texts = wording(str(value) if isinstance(value, int | float) else value or "", language)
    for translation in _extensions(node.get(f"_{key}") or {}, "/translation"):
        parts = {part.get("url"): part for part in elements(translation, "extension")}
        content, tag = parts.get("content", {}), language_tag(parts.get("lang", {}).get("valueCode", ""))
        if tag not in texts:
            texts |= wording(content.get("valueString") or content.get("valueMarkdown") or "", tag)
    return texts


def _extensions(node: Json, url_end: str) -> list[Json]:
    return [extension for extension in elements(node, "extension") if extension.get("url", "").endswith(url_end)]
