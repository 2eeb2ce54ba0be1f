"""The one DataModule for forms: questions, their gold, and the terminology."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from medanno.annotation.wordings import Wordings
from medanno.batches import FITTING_SPLITS
from medanno.cache.folder import cache_root, mark_in_use
from medanno.cache.terminologies import Terminology, as_terminology_setting, open_terminology
from medanno.datamodules.base import Data, reads_text
from medanno.distributed import collectives
from medanno.errors import InputError, require
from medanno.formats.digests import content_digest
from medanno.formats.forms import Question, form_format
from medanno.formats.forms.folder import CODED_FORMS, find_table, shown_questions, with_gold
from medanno.formats.forms.objects import questions_from
from medanno.formats.languages import language_tag
from medanno.formats.review.precedents import Precedents
from medanno.formats.terminologies import TerminologyFilters
from medanno.lists import as_list
from medanno.retrieval.lookup import precedents_in

KINDS = ("questions", "gold")
FILTERS = ("sources", "term_languages", "semantic_types", "keep_suppressed", "preset")


@dataclass(eq=False, repr=False)
class FormData(Data):
    """Questions, and the terminology to annotate them with."""

    root: str | None = None
    """A folder with terminology.tsv, questions.{dev,test}.tsv and gold.{dev,test}.tsv."""
    terminology: list[str] | str | None = None
    """UMLS, LOINC, CDISC, OMOP, SNOMED's RF2, OBO, FHIR or a table; a list of those; or an index's folder."""
    questions: str | None = None
    """The form to evaluate on: FHIR, ODM, REDCap, a table, or a question a line."""
    gold: str | None = None
    """A table of question_id and concept_id, a review sheet, or a form that has codes."""
    language: str | None = None
    """Use only the questions in this language, such as de. Where the form states none, this names it."""
    text_column: str | None = None
    """The column of a table that holds the text, such as text_en."""
    sources: list[str] | str = field(default_factory=list)
    """Keep only names from these vocabularies, such as [NCI,LNC]."""
    term_languages: list[str] | str = field(default_factory=lambda: ["en"])
    """Keep only names in these languages. [] keeps all."""
    semantic_types: list[str] | str = field(default_factory=list)
    """Keep only UMLS concepts of these types, such as [T033,T184]. Needs MRSTY.RRF beside MRCONSO.RRF."""
    keep_suppressed: bool = False
    """Keep suppressed, deprecated and obsolete names."""
    preset: str | None = None
    """paper: the NCI, LOINC and CHV subset of UMLS."""
    batch_size: int = 512
    """Questions in a batch, for each process. The index is read once for each batch."""
    confirmed: bool | None = None
    """Train on --data.questions and --data.gold; else on the root's train split; else on its dev split.

    null does so for a system that trains."""
    tune_on_dev: bool = False
    """Read the root's dev split for tuning. A system that tunes switches this on."""
    _: KW_ONLY
    id_column: str | None = None
    """The column of a table that holds the questions' ids, such as variable."""
    concept_column: str | None = None
    """The column of a terminology's table that holds its ids, such as LOINC_NUM."""
    name_column: str | None = None
    """The column that holds its names."""
    options: bool = False
    """Code the answer options too, other than yes, no and unknown. An option's id is FIELD#VALUE."""
    known: list[str] | str | None = None
    """Earlier decisions to propose from: review sheets, SSSOM and Usagi files, or gold tables."""
    lazy: bool | None = None
    """Embed only the names that the questions need. null does so for forms/best, if a whole index would take long."""

    source_settings = ("root", "terminology", "questions", "gold", "known")
    reading_settings = ("encoding", "id_column", "options", "lazy")
    split_settings = ("terminology", *FILTERS, "fast", "concept_column", "name_column")

    def __post_init__(self) -> None:
        self.terminology = as_terminology_setting(self.terminology)
        super().__post_init__()
        require(self.batch_size > 0, "--data.batch_size must be at least 1.")
        require(not self.root or Path(self.root).is_dir(), f"{self.root}: no such folder. Check --data.root.")
        self._cleaned: dict[int, Wordings] = {}
        self._precedents: tuple[Any, Any] = None, None

    @property
    def reading(self) -> tuple[Any, ...]:
        """The arguments of `read_questions`."""
        return self.language, self.text_column, self.id_column, self.options

    def prepare_data(self) -> None:
        """Reads the terminology into the cache. The other ranks wait for this without a time limit."""
        _ = self.concepts

    def default_task(self) -> str:
        return "forms"

    def implied_settings(self, task: str, tunes: bool) -> dict[str, Any]:
        return {"tune_on_dev": self.tune_on_dev or tunes}

    @classmethod
    def reused_settings(cls, stored: Mapping[str, Any], given: Mapping[str, Any]) -> dict[str, Any]:
        """A checkpoint's terminology gives way to one that the user names. Its filters stay, but for an index."""
        own = given.get("terminology") or (given.get("root") and find_table(Path(given["root"]), "terminology"))
        if not own:
            return dict(stored)
        kept = ("fast", *(() if Path(as_list(own)[0]).is_dir() else FILTERS))
        return {name: value for name, value in stored.items() if name in kept}

    def used_split_settings(self) -> dict[str, Any]:
        return super().used_split_settings() | {"terminology": [str(p.absolute()) for p in self._terminology_files()]}

    def read(self, task: str, with_other_labels: bool = False) -> None:
        self._terminology_files()

    @reads_text
    def read_inputs(self, paths: Sequence[Path]) -> list[str]:
        self._inputs = shown_questions(paths, *self.reading)
        self._has_inputs.pop("predict", None)
        return [question.id for question in self._inputs]

    def samples_from(self, inputs: Sequence[Any]) -> list[Question]:
        return questions_from(inputs, language_tag(self.language or ""))

    @reads_text
    def precedents(self) -> Precedents:
        """The decisions of `known`. Its files are read again when one has changed."""
        paths = [Path(name).expanduser() for name in as_list(self.known or [])]
        with collectives.barrier():
            digests = list(map(content_digest, paths))
            if self._precedents[0] != digests:
                self._precedents = digests, precedents_in(paths, self.concepts)
        return self._precedents[1]

    def split_named(self, name: str | None, is_fitted: bool) -> str:
        require(name != "train", "Forms have the splits dev and test. Choose one with --split.")
        if name is None:
            return "dev" if self._file("questions", "dev") and not self._file("questions", "test") else "test"
        return "dev" if name == "valid" else name

    def select(self, splits: Sequence[str], needs_inputs: bool) -> dict[str, list[Question]]:
        with collectives.barrier():
            chosen = {name: self._questions(name) for name in splits}
        collectives.on_rank_zero(lambda: self.concepts.release)  # One rank reads the files; the rest find its result.
        if self.known and chosen.keys() - set(FITTING_SPLITS):
            self.precedents()  # A faulty file stops the run before long work.
        return chosen

    @reads_text
    def signature(self, splits: Sequence[str]) -> str:
        return hashlib.sha256(repr([self.concepts.manifest, *map(self._questions, splits)]).encode()).hexdigest()

    def column_values(self, column: str, samples: Sequence[Question]) -> dict[str, str]:
        require(column.lower() in ("form", "language", "section"), "For forms, --by takes form, language or section.")
        return {question.id: getattr(question, column.lower()) for question in samples}

    @cached_property
    @reads_text
    def concepts(self) -> Terminology:
        lists = [tuple(as_list(setting)) for setting in (self.sources, self.term_languages, self.semantic_types)]
        filters = TerminologyFilters(
            lists[0], lists[1], lists[2], self.keep_suppressed, self.preset, self.concept_column, self.name_column
        )
        terminology = open_terminology(self._terminology_files(), filters, cache_root())
        if terminology.folder.is_relative_to(cache_root()):
            mark_in_use(terminology.folder)
        return terminology

    def __getstate__(self) -> dict[str, Any]:
        """A spawned worker maps the terminology's files itself."""
        state = {name: value for name, value in vars(self).items() if name != "concepts"}
        return state | {"splits": {}, "_has_inputs": {}, "batching": {}, "_cleaned": {}, "_precedents": (None, None)}

    def has_split(self, split: str) -> bool:
        return split == "test" if self.questions else self._file("questions", split) is not None

    def wordings(self, version: int) -> Wordings:
        """The terminology's names after that version of their clean-up."""
        if version not in self._cleaned:
            collectives.on_rank_zero(lambda: Wordings(self.concepts, version).folder)  # The others find its result.
            with collectives.barrier():
                self._cleaned[version] = Wordings(self.concepts, version)
        return self._cleaned[version]

    def _terminology_files(self) -> list[Path]:
        if self.terminology:
            return [Path(path) for path in as_list(self.terminology)]
        if self.root and (found := find_table(Path(self.root), "terminology")):
            return [found]
        raise InputError("No terminology is named. Add --data.terminology FILE, or put terminology.tsv in --data.root.")

    @reads_text
    def _file(self, kind: str, split: str) -> Path | None:
        if named := getattr(self, kind):
            return Path(named)
        if kind == "questions" and self.gold and not self.root and form_format(Path(self.gold)) in CODED_FORMS:
            return Path(self.gold)
        return self._in_root(kind, split)

    def _in_root(self, kind: str, split: str) -> Path | None:
        return find_table(Path(self.root), f"{kind}.{split}") if self.root else None

    def _questions(self, split: str) -> list[Question]:
        if split == "predict":
            return self._inputs
        if split == "train":
            is_used = bool(self.needs and self.needs.trains) if self.confirmed is None else self.confirmed
            return self._confirmed_questions() if is_used else []
        if split == "valid":
            return (
                self._with_gold(*(self._in_root(kind, "dev") for kind in KINDS)) if self.implied["tune_on_dev"] else []
            )
        path, gold = self._file("questions", split), self._file("gold", split)
        if path is None:
            raise InputError(f"There is no questions.{split}.tsv in --data.root. Add it, or use --data.questions FILE.")
        questions = shown_questions([path], *self.reading)
        return with_gold(questions, gold) if gold else questions

    def _confirmed_questions(self) -> list[Question]:
        split = "train" if self._in_root("questions", "train") else "dev"
        files = [self._file(kind, split) for kind in KINDS]
        return self._with_gold(*files) if any(files) else []

    def _with_gold(self, path: Path | None, gold: Path | None) -> list[Question]:
        if path is None or gold is None:
            raise InputError(
                "This learns from questions and their gold, and one of them is missing. Put questions.dev.tsv and "
                "gold.dev.tsv in --data.root; forms/finetune takes --data.questions and --data.gold too."
            )
        return with_gold(shown_questions([path], *self.reading), gold)
