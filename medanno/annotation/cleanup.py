"""Questions and names as an encoder reads them best: words in normal case, without numbering or markup."""

import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Sequence
from functools import lru_cache
from itertools import islice

from medanno.annotation.prefixes import Prefixes
from medanno.formats.forms.markup import without_html
from medanno.retrieval.strings import plain

EMPHASIS = re.compile(r"(\*\*|__)(?=\S)(.+?)(?<=\S)\1")
PLACEHOLDER = re.compile(r"\{\{?[a-z][\w.:]*\}\}?|\[[a-z][a-z0-9]*_[\w:()]*\]|_{3,}|\.{4,}|…{2,}")
MAY_BE_MARKUP = re.compile(r"[<&*_{\[…]")
# A bare number is no item number: "6 Minuten Gehtest", "2.5 mg", "24-hour urine".
ITEM_NUMBER = re.compile(
    r"^(?:(?i:item|question|frage|q|f) ?\d+[a-z]?[.):]"
    r"|\(?\d{1,3}(?:\.\d{1,2})* ?[a-z]?\)"
    r"|\d{1,3}(?:\.\d{1,2})*[a-z]?[.:]"
    r"|\d{1,2}(?:\.\d{1,2}){2,}"
    r"|\(?[a-z]\)|[a-z]\.(?= [A-ZÀ-Þ])"
    r"|[-–•*]"
    r")\s+(?=\S)"
)
LOINC_AXES = re.compile(r"([^:]+):[^: ][^:]*:[^: ][^:]*:([^:]+):[^:]+(?::[^:]*)?")
LOINC_BRACKETS = re.compile(r" \[[^\]]*\]")
SEMANTIC_TAG = re.compile(  # SNOMED CT's, at the end of a fully specified name.
    r" \((?:disorder|finding|procedure|observable entity|substance|(?:medicinal )?product(?: form)?|clinical drug"
    r"|situation|event|regime/therapy|body structure|morphologic abnormality|cell(?: structure)?|organism|specimen"
    r"|physical (?:object|force)|qualifier value|attribute|assessment scale|tumor staging|staging scale|occupation"
    r"|person|ethnic group|racial group|social concept|life style|environment|geographic location|record artifact"
    r"|dose form|disposition|role)\)$"
)
WORD = re.compile(r"[^\W_]+")
SMALL_START = re.compile(r"[a-zà-ÿ]{2,}\b(?!/)")  # Not pH, or mg/dL.
VOWELLESS = re.compile(r"[B-DF-HJ-NP-TV-XZ]+")
MIN_SHOUT_LETTERS = 5
# Quick tests, which spare most of a terminology's names the work word by word.
MAY_SHOUT = re.compile(rf"[^ -@a-z]{{{MIN_SHOUT_LETTERS}}}")
LONG_SMALL_WORD = re.compile(r" [a-z]{5,}(?![^\W_])")
COUNTED_NAMES = 100_000
# Beside these, a terminology's own acronyms survive, and so does any word with a digit or without a vowel.
COMMON_ACRONYMS = frozenset(
    WORD.findall(
        "AIDS APACHE APGAR ARDS BMI CABG COPD COVID CPAP ECG ECMO ECOG EEG EKG ELISA EMG EORTC ERCP HIV ICD ICU INR "
        "IQR LOINC LVEF MERS MMSE MRI MRSA NIHSS NSAID NSAR NSTEMI NYHA PEEP PET PSA RECIST SARS SNOMED STEMI"
    )
)


def clean_form(questions: Sequence[str], acronyms: Collection[str] = ()) -> list[str]:
    """A stem that several questions repeat goes too, as it does in names. What tells two questions apart stays."""
    numbered = [_sentence(normal_case(_without_markup(question), acronyms)) or question for question in questions]
    cleaned = _unless_merged(numbered, [clean_question(question, acronyms) for question in questions])
    prefixes = Prefixes(cleaned)
    return _unless_merged(cleaned, [_without_stem(question, prefixes) for question in cleaned])


def clean_question(text: str, acronyms: Collection[str] = ()) -> str:
    """A text of which nothing would remain is left as it is."""
    return _sentence(normal_case(ITEM_NUMBER.sub("", _without_markup(text)), acronyms)) or text


def section_title(section: str) -> str:
    """Less any instruction after a colon."""
    return clean_question(section.partition(":")[0].strip())


def clean_name(name: str, acronyms: Collection[str] = ()) -> str:
    text = _without_markup(name)
    has_no_capitals = text[1:].islower()  # As most names, which spares most of the work.
    return _sentence(text if has_no_capitals else _without_title_case(normal_case(text, acronyms))) or name


def wording_key(text: str) -> str:
    """Equal for texts that differ only in case and punctuation."""
    return plain(text) or text


def without_loinc_axes(name: str) -> str:
    """ "Body weight:Mass:Pt:^Patient:Qn" and "Body weight [Mass]" become "Body weight". A specimen stays."""
    if axes := LOINC_AXES.fullmatch(name):
        name = axes[1] if axes[2].startswith("^") else f"{axes[1]} in {axes[2]}"
    return LOINC_BRACKETS.sub("", name).replace("^", " ")


def normal_case(text: str, acronyms: Collection[str] = ()) -> str:
    """Short words in capitals are taken for acronyms, unless the text has a long one too: then it uses emphasis."""
    if not MAY_SHOUT.search(text):
        return text
    shouted = {word for word in filter(_may_be_shouted, WORD.findall(text)) if word not in acronyms}
    if all(len(word) < MIN_SHOUT_LETTERS for word in shouted):
        return text
    return WORD.sub(lambda word: word[0].lower() if word[0] in shouted else word[0], text)


def find_acronyms(names: Iterable[str]) -> set[str]:
    """The words that a terminology mostly writes in capitals. Names that are all capitals tell nothing."""
    counts = word_counts((name for name in names if not name.isupper() or " " not in name), str.isalpha)
    return {w for w, n in counts.items() if _may_be_shouted(w) and n > counts[w.lower()] + counts[w.capitalize()]}


def word_counts(names: Iterable[str], is_counted: Callable[[str], bool] = bool) -> Counter[str]:
    counts: Counter[str] = Counter()
    names = iter(names)
    while block := list(islice(names, COUNTED_NAMES)):
        for token, count in Counter(" ".join(block).split()).items():
            for word in filter(is_counted, [token] if token.isalnum() else WORD.findall(token)):
                counts[word] = counts.get(word, 0) + count
    return counts


def _unless_merged(before: Sequence[str], after: Sequence[str]) -> list[str]:
    sources = Counter(new for _, new in set(zip(before, after, strict=True)))
    return [old if sources[new] > 1 else new for old, new in zip(before, after, strict=True)]


def _without_stem(question: str, prefixes: Prefixes) -> str:
    rest = prefixes.without_stem(question)
    is_an_addition = question.removesuffix(rest).endswith("? ") and len(rest.split()) < 3  # "…? mornings"
    return question if is_an_addition else _sentence(rest) or question


@lru_cache(2**16)
def _may_be_shouted(word: str) -> bool:
    is_capitals = len(word) > 1 and word.isalpha() and word.isupper()
    return is_capitals and word not in COMMON_ACRONYMS and not VOWELLESS.fullmatch(word)


def _without_markup(text: str) -> str:
    if MAY_BE_MARKUP.search(text) or "...." in text:
        text = PLACEHOLDER.sub(" ", EMPHASIS.sub(r"\2", without_html(text)))
    return " ".join(text.split())


def _without_title_case(name: str) -> str:
    if LONG_SMALL_WORD.search(name) or any(len(w) > 4 and w.islower() and w.isalpha() for w in WORD.findall(name)):
        return name
    return WORD.sub(lambda word: word[0].lower() if word.start() and _is_capitalised(word[0]) else word[0], name)


def _is_capitalised(word: str) -> bool:
    return len(word) > 1 and word.isalpha() and word.istitle()


def _sentence(text: str) -> str:
    text = text.rstrip(" .:*")
    return text[:1].upper() + text[1:] if SMALL_START.match(text) else text
