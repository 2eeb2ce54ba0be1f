"""A concept's names, and the filters that choose among them."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from medanno.errors import InputError, did_you_mean
from medanno.formats.languages import base_language
from medanno.formats.tables.table import Columns

PRESETS = {"paper": "umls", "standard": "omop"}  # The format that each applies to.
PAPER_SOURCES = ("NCI", "LNC", "CHV")


class Name(NamedTuple):
    concept_id: str
    name: str
    source: str
    code: str = ""  # The concept's code in its source.
    group: str = ""  # A codelist, a LOINC class or the like.


@dataclass(frozen=True)
class TerminologyFilters:
    """Which names of a terminology are read. An empty tuple lets everything through.

    Args:
        sources: Vocabularies, such as NCI. CDISC also matches CDISC:synonym.
        languages: As `en` or as `ENG`. Names that state no language always pass.
        semantic_types: UMLS's semantic types, as T047 or by name; SNOMED CT's semantic tags; OMOP's domains or classes.
        keep_suppressed: Keeps suppressed, deprecated, inactive and obsolete names.
        preset: `paper` reads NCI, LOINC and CHV from UMLS, besides any `sources`. `standard` reads OMOP's
            standard concepts only.
        concept_column: The heading of a table's ids, which are then taken as they are written.
        name_column: The heading of its names.
    """

    sources: tuple[str, ...] = ()
    languages: tuple[str, ...] = ("en",)
    semantic_types: tuple[str, ...] = ()
    keep_suppressed: bool = False
    preset: str | None = None
    concept_column: str | None = None
    name_column: str | None = None

    def __post_init__(self) -> None:
        if self.preset and self.preset not in PRESETS:
            hint = did_you_mean(self.preset, PRESETS)
            raise InputError(f"--data.preset {self.preset} is unknown. Choose from: {', '.join(PRESETS)}.{hint}")

    def columns(self, usual: Columns) -> dict[str, Sequence[str]]:
        """The usual headings, with the user's in place of `id` and `name`."""
        named = {"id": self.concept_column, "name": self.name_column}
        return {**usual, **{column: (heading,) for column, heading in named.items() if heading}}

    def as_stored(self) -> dict[str, Any]:
        """Without the columns that are not named, which the keys of existing caches do not have."""
        return {name: value for name, value in asdict(self).items() if value or not name.endswith("_column")}


class Scan:
    """One pass over a file. A reader asks it about each name before building that, and it counts what it was asked."""

    def __init__(self, filters: TerminologyFilters, together: Sequence[Path] = ()) -> None:
        self.together = together  # The files of the same format that are read with this one.
        self.warnings: list[str] = []
        self.filters, self.languages = filters, filters.languages
        self.sources = (*filters.sources, *(PAPER_SOURCES if filters.preset == "paper" else ()))
        self.types = {type_.strip().casefold() for type_ in filters.semantic_types}
        self.seen_types: set[tuple[str, ...]] = set()
        self.counts: Counter[str] = Counter()  # What only this format has, for `medanno check`.
        self.seen: dict[tuple[str, str, bool], int] = defaultdict(int)  # Counter is slower at this.
        self._verdicts: dict[tuple[str, str, bool], bool] = {}

    def keeps(self, source: str, language: str = "", suppressed: bool = False) -> bool:
        key = source, language, suppressed
        self.seen[key] += 1
        if (verdict := self._verdicts.get(key)) is None:
            verdict = self._verdicts[key] = (
                (self.filters.keep_suppressed or not suppressed)
                and (not self.sources or any(is_from(source, wanted) for wanted in self.sources))
                and (
                    not language or not self.languages or base_language(language) in map(base_language, self.languages)
                )
            )
        return verdict

    def keeps_type(self, *spellings: str) -> bool:
        """Whether a concept with these types passes. Any one of them will do."""
        self.seen_types.add(spellings)
        return not self.types or not self.types.isdisjoint(map(str.casefold, spellings))

    def held(self) -> tuple[Counter[str], Counter[str], int]:
        """Names by source, names by language, and suppressed names, before any filter."""
        sources: Counter[str] = Counter()
        languages: Counter[str] = Counter()
        for (source, language, _), count in self.seen.items():
            sources[source] += count
            languages.update({language: count} if language else {})
        return sources, languages, sum(count for key, count in self.seen.items() if key[2])


@cache
def is_from(source: str, wanted: str) -> bool:
    source, wanted = (f"{name.strip().upper()}:".replace("LOINC:", "LNC:") for name in (source, wanted))
    return source.startswith(wanted)
