"""CDISC ODM 1.3 and 2.0. Each ItemDef is one question, however many forms use it."""

import io
import re
import unicodedata
from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from xml.etree.ElementTree import Element, ParseError, tostring

from defusedxml import DefusedXmlException, ElementTree

from medanno.errors import InputError, require
from medanno.formats.archives import read_unpacked
from medanno.formats.forms.coded import Annotation
from medanno.formats.forms.items import Contents, Item, Option, Texts, one_line, wording
from medanno.formats.forms.marks import ODM_MARK
from medanno.formats.forms.markup import without_html
from medanno.formats.forms.redcap import codes_in, is_hidden, is_question, options_of, without_piping
from medanno.formats.languages import language_tag
from medanno.formats.limits import MAX_NESTING, too_deep
from medanno.formats.terminologies.code_systems import URI, concept_id_in, concept_id_of

CDISC = re.compile(r"https?://(\w+\.)?cdisc\.org\b")  # Its terminology has NCIt's codes.
XML_LANG = "{http://www.w3.org/XML/1998/namespace}lang"


def read_odm(path: Path) -> Contents:
    root = _parse(path)
    if root.tag.rpartition("}")[2] not in ("ODM", "MetaDataVersion"):
        raise InputError(f"{path}: is XML, but not CDISC ODM. If it is a FHIR Questionnaire, export it as JSON.")
    items = [item for study in root.findall("{*}Study") or [root] for item in _items(study, path)]
    require(
        bool(items) or root.find("{*}ClinicalData") is None,
        f"{path}: holds patients' data, and no metadata. Export the study's metadata, which has its questions.",
    )
    return Contents(items, {"items": len(items)})


def _parse(path: Path) -> Element:
    content, depth = read_unpacked(path).lstrip(), 0
    try:
        events = ElementTree.iterparse(io.BytesIO(content), ["start", "end"])
        for event, element in events:
            element.attrib = {key: unicodedata.normalize("NFC", value) for key, value in element.items()}
            if (depth := depth + (1 if event == "start" else -1)) > MAX_NESTING:
                raise too_deep(path)
    except DefusedXmlException as error:
        raise InputError(f"{path}: declares XML entities, which are not expanded. Remove its DOCTYPE.") from error
    except InputError:
        raise
    except (ParseError, LookupError, ValueError) as error:  # The last two are about the declared encoding.
        raise InputError(
            f"{path}: is not well-formed XML ({error}). Export it again, or save it in the encoding that it declares."
        ) from error
    return events.root


def _items(study: Element, path: Path) -> Iterator[Item]:
    definitions, code_lists = _by_oid(study, "ItemDef", path), _by_oid(study, "CodeList", path)
    places = _places(study, path)
    items = {}
    for oid in dict.fromkeys([*filter(definitions.__contains__, places), *definitions]):
        definition = definitions[oid]
        form, section = places.get(oid, (path.stem, {}))
        lists = [code_lists.get(ref.get("CodeListOID", "")) for ref in definition.findall("{*}CodeListRef")]
        options = [_option(entry) for entries in lists if entries is not None for entry in _in_order(entries)]
        items[oid] = Item(
            id=oid,
            texts=_texts(definition, "Question") or _texts(definition, "Prompt") or _texts(definition, "Description"),
            form=form,
            place=f"{path}, ItemDef {oid or definition.get('Name', '')}",
            section=section,
            options=tuple(option for option in options if option.texts),
            hidden=is_hidden(vendors(definition, "FieldAnnotation")),
            codes=_codes(definition) + codes_in(vendors(definition, "FieldAnnotation")),
        )
    yield from _as_in_redcap(items, definitions, code_lists)


def vendors(element: Element, name: str) -> str:
    """An attribute in a vendor's namespace, such as REDCap's."""
    return next((value for key, value in element.items() if key.endswith(f"}}{name}")), "")


def _as_in_redcap(items: dict[str, Item], definitions: dict[str, Element], lists: dict[str, Element]) -> list[Item]:
    """REDCap writes an ItemDef for each box of a checkbox, for descriptive texts, and for fields of its own.

    Those are a form's status, and some without a type, such as a survey's timestamp.
    """
    choices = {vendors(own, "Variable"): vendors(own, "CheckboxChoices") for own in lists.values()}
    ids = {vendors(definition, "Variable") for definition in definitions.values()}
    questions: dict[str, Item] = {}
    sections: dict[str, Texts] = {}
    for oid, item in items.items():
        variable, kind, header = (vendors(definitions[oid], n) for n in ("Variable", "FieldType", "SectionHeader"))
        if not variable:
            questions[oid] = item
            continue
        is_status = variable.endswith("_complete") and (header == "Form Status" or "Complete?" in item.texts.values())
        if is_status or not kind:
            continue
        sections[item.form] = _unpiped({"": without_html(header)}, ids) or sections.get(item.form, {})
        answers = tuple(own._replace(texts=texts) for own in item.options if (texts := _unpiped(own.texts, ids)))
        item = replace(item, texts=_unpiped(item.texts, ids), section=sections[item.form], options=answers)
        if kind == "checkbox":
            first = questions.get(variable) or replace(
                item, id=variable, options=options_of(kind, choices.get(variable, ""), ids=ids)
            )
            codes = tuple(code for option in item.options for code in option.codes)
            options = (own._replace(codes=codes) if oid == box_oid(variable, own.key) else own for own in first.options)
            questions[variable] = replace(first, options=tuple(options))
        elif is_question(kind, vendors(definitions[oid], "FieldAnnotation")):
            questions[oid] = item
    return list(questions.values())


def _unpiped(texts: Texts, ids: Collection[str]) -> Texts:
    return {tag: line for tag, text in texts.items() if (line := one_line(without_piping(text, ids)))}


def box_oid(variable: str, key: str) -> str:
    return f"{variable}___{re.sub(r'[^a-z0-9]', '_', key.lower())}"


def _places(study: Element, path: Path) -> dict[str, tuple[str, Texts]]:
    """Each item's form and section where it is first asked, in the order of asking."""
    groups = _by_oid(study, "ItemGroupDef", path)
    forms = [*_by_oid(study, "FormDef", path).values(), *(g for g in groups.values() if g.get("Type") == "Form")]
    starts = [(form.get("Name") or path.stem, form, Texts()) for form in forms]
    starts += [(path.stem, group, _texts(group, "Description")) for group in groups.values()]
    places: dict[str, tuple[str, Texts]] = {}
    stack, visited = starts[::-1], set()
    while stack:
        form, node, section = stack.pop()
        if node in visited:
            continue
        visited.add(node)
        if oid := node.get("ItemOID"):
            places.setdefault(oid, (form, section))
        for ref in reversed(_in_order(ref for ref in node if ref.tag.endswith(("ItemRef", "ItemGroupRef")))):
            group = groups.get(ref.get("ItemGroupOID", ""))
            stack.append((form, ref, section) if group is None else (form, group, _texts(group, "Description")))
    return places


def _in_order(elements: Iterable[Element]) -> list[Element]:
    """By OrderNumber. Those without one keep their places."""
    numbers = {element: element.get("OrderNumber", "").strip() for element in elements}
    numbered = iter(sorted((own for own in numbers if numbers[own].isdecimal()), key=lambda own: float(numbers[own])))
    return [next(numbered) if number.isdecimal() else element for element, number in numbers.items()]


def _by_oid(study: Element, tag: str, path: Path) -> dict[str, Element]:
    """A later MetaDataVersion overrides an earlier one. REDCap writes some definitions twice."""
    found: dict[str, Element] = {}
    for version in study.findall("{*}MetaDataVersion") or [study]:
        in_version: dict[str, Element] = {}
        for element in version.findall(f"{{*}}{tag}"):
            oid = element.get("OID", "")
            first = in_version.setdefault(oid, element)
            if first is not element and tostring(first).split() != tostring(element).split():
                raise InputError(f"{path}: the {tag} OID {oid!r} is repeated. Give each its own OID.")
        found |= in_version
    return found


def _option(entry: Element) -> Option:
    value = entry.get("CodedValue", "")
    return Option(value, _texts(entry, "Decode") or wording(value), _codes(entry))


def _codes(element: Element) -> tuple[Annotation, ...]:
    """From its Aliases, such as the Context "UMLS CUI [1]", and from ODM 2's Codings."""
    aliases = {alias.get("Context", ""): alias.get("Name", "") for alias in element.findall("{*}Alias")}
    ids = []
    for coding in element.findall("{*}Coding"):
        system, code = coding.get("System", ""), coding.get("Code", "")
        named = "NCIT" if CDISC.match(system) else coding.get("SystemName", "")
        ids.append(code and (concept_id_in(named, code) or concept_id_of(system, code)))
    for context, name in aliases.items():
        system, mark = re.sub(r"[ -]*(\[[\d, ]+\]|-\d+)$", "", context), aliases.get(ODM_MARK + context)
        if mark != "unconfirmed" and not context.startswith(ODM_MARK):
            is_spelt_out = mark or URI.fullmatch(system)
            ids.append(concept_id_in(system, name) or (concept_id_of(system, name) if is_spelt_out else ""))
    return tuple(map(Annotation, dict.fromkeys(filter(None, ids))))


def _texts(element: Element, tag: str) -> Texts:
    texts: Texts = {}
    for text in element.findall(f"{{*}}{tag}/{{*}}TranslatedText"):
        texts |= wording(without_html("".join(text.itertext())), language_tag(text.get(XML_LANG, "")))
    return texts
