"""From English captions to the phrases that they state, and from phrases to a caption."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from pathlib import Path

import yaml

from medanno.metrics.caption_text import sentences
from medanno.metrics.factuality import FILLER


def _any_of(pattern: str) -> re.Pattern[str]:
    alternatives = pattern.replace("\n", "").replace(" ", "[ -]?")
    return re.compile(r"\b(?:" + re.sub(r"\((?!\?)", "(?:", alternatives) + r")\b")


_LISTED = yaml.safe_load(Path(__file__).with_name("radiology.yaml").read_text())
_CUES = {name: _any_of(pattern) for name, pattern in _LISTED.pop("cues").items()}
_PATTERNS = {f"{kind}: {key}": _any_of(value) for kind, held in _LISTED.items() for key, value in held.items()}
_PREDICATE = re.compile(r"^([a-z -]+?) (?:is|are|appears?) (not )?(?:\w+ly )?(\w+ed)\b(?=\W*$| and)")
_OTHER_SECTION = re.compile(rf"{_CUES['other heading'].pattern}:.*?(?={_CUES['own heading'].pattern}:)", re.DOTALL)
_PERSON = re.compile(r"(?<=[a-z.,] )[A-Z][a-z]+ (?:[A-Z]\. )?([A-Z][a-z]+)")
FINDING = "finding"
NO = "no "  # Before a finding that is absent.
NOTHING = "Image of uncertain kind."


def kind_of(phrase: str) -> str:
    """A phrase such as "plane: axial" says what image it is, and an image has one of each kind. Others are findings."""
    return phrase.rpartition(": ")[0] or FINDING


def is_english(text: str) -> bool:
    return len(_CUES["english"].findall(text.lower())) > len(_CUES["foreign"].findall(text.lower()))


def phrases_in(caption: str, label_names: Sequence[str] = (), finds: bool = True) -> set[str]:
    """What an image's caption and labels state.

    Of each kind, that is the phrase that they name most often, where a label counts twice. Body parts may tie. Other
    ties, as in "PA and lateral views", do not tell which this image is. Without `finds`, only labels give findings.
    """
    clauses = [
        _CUES["other study"].sub("", clause)
        for sentence in sentences(_OTHER_SECTION.sub(". ", caption.lower()))
        for clause in _CUES["clause"].split(sentence.replace(";", " but "))
        if not _CUES["aside"].search(clause) and "?" not in clause
    ]
    surnames = set(map(str.lower, _PERSON.findall(caption)))
    found = {own for clause in clauses if finds for own in _findings(clause) if own.split()[-1] not in surnames}
    found.update(finding for name in label_names for finding in _label_finding(name) if NO + finding not in found)
    uses = Counter(phrase for text in [". ".join(clauses), *label_names, *label_names] for phrase in _named_in(text))
    for kind in _LISTED:
        own = {phrase: count for phrase, count in uses.items() if kind_of(phrase) == kind}
        commonest = [phrase for phrase, count in own.items() if count == max(own.values())]
        found.update(commonest if kind == "part" or len(commonest) == 1 else ())
    return found


def wording(phrase: str, corpus: str) -> str:
    """How a lower-case corpus most often words the phrase. A finding gets its article, if it often has one."""

    def uses(text: str) -> int:
        return len(re.findall(rf"\b{re.escape(text.lower().removesuffix(' image'))}\b", corpus))

    if kind_of(phrase) != FINDING:
        return max(phrase.rpartition(": ")[2].split(" | "), key=uses)
    counted = max(f"a {phrase}", f"an {phrase}", key=uses)
    return counted if 3 * uses(counted) > uses(phrase) else phrase


def compose(wordings: Mapping[str, str]) -> str:
    """A caption from phrases and their wordings, such as "Frontal radiograph of the chest showing cardiomegaly."."""
    if not wordings:
        return NOTHING
    kinds = {kind_of(phrase): text for phrase, text in wordings.items()}
    findings = [text for phrase, text in wordings.items() if kind_of(phrase) == FINDING]
    present = [text for text in findings if not text.startswith(NO)]
    absent = [text.removeprefix(NO) for text in findings if text.startswith(NO)]
    contrast = kinds.get("contrast", "")
    parts = [
        kinds.get("plane"),
        "" if contrast.startswith("with") else contrast,
        kinds.get("sequence"),
        kinds.get("modality", "image"),
        f"of the {kinds['part']}" if "part" in kinds else "",
        contrast if contrast.startswith("with") else "",
        f"showing {_listed(present, 'and')}" if present else "",
    ]
    text = " ".join(filter(None, parts))
    return f"{text[0].upper()}{text[1:]}." + (f" No {_listed(absent, 'or')}." if absent else "")


@lru_cache(maxsize=2**14)  # Labels' names recur.
def _named_in(text: str) -> list[str]:
    return [phrase for phrase, pattern in _PATTERNS.items() for _ in pattern.findall(text.lower())]


@lru_cache(maxsize=2**14)
def _label_finding(name: str) -> list[str]:
    """A label is a finding only as a whole: "Brain and Neuro" has none."""
    return [finding for finding in _findings(name.lower()) if finding == name.lower()]


def _findings(clause: str) -> Iterator[str]:
    """The runs of content words, after `NO` if the clause denies them. What it doubts or calls normal is left out."""
    for phrase, pattern in _PATTERNS.items():
        clause = clause if kind_of(phrase) == "part" else pattern.sub(",", clause)
    clause = _PREDICATE.sub(_adjective_first, clause)
    if _CUES["doubt"].search(clause):
        return
    stated, *denied = _CUES["denial"].split(clause)
    if after := _CUES["denial after"].search(clause):  # Of a list before it, only the last item is surely denied.
        stated, denied = "", re.split(r",(?= \w)| and ", clause[: after.start()])[-1:]
    if not _CUES["normal"].search(stated):
        for run in _runs(stated):
            yield run
            while (grade := _CUES["grade"].match(run)) and _is_finding(run := run[grade.end() + 1 :]):
                yield run  # A small left effusion is an effusion. No large effusion does not mean none.
    for text in denied:
        yield from (NO + run for run in _runs(text) if not _CUES["normal"].search(run))


def _adjective_first(match: re.Match[str]) -> str:
    """Reads "the heart is enlarged" as "enlarged heart"."""
    subject, denial, adjective = match.groups("")
    return match[0] if adjective in FILLER else f"{denial}{adjective} {subject.strip().removeprefix('the ')}"


def _runs(text: str) -> list[str]:
    tokens = re.findall(r"[\w'-]+|\S", text)
    is_content = [re.fullmatch(r"[^\W\d_]{2,}(?:[-'][^\W\d_]+)*", token) and token not in FILLER for token in tokens]
    kept = " ".join(token if keep else "," for token, keep in zip(tokens, is_content, strict=True))
    return [run for run in map(str.strip, _CUES["unseen"].sub(",", kept).split(",")) if _is_finding(run)]


def _is_finding(run: str) -> bool:
    """It is no bare grade or body part, and does not end in an adjective."""
    if not (bare := _CUES["grade"].sub("", run).strip()) or _CUES["adjective"].fullmatch(run.split()[-1]):
        return False
    return not any(pattern.fullmatch(text) for pattern in _PATTERNS.values() for text in (run, bare))


def _listed(items: Sequence[str], conjunction: str) -> str:
    return f" {conjunction} ".join(filter(None, [", ".join(items[:-1]), items[-1]]))
