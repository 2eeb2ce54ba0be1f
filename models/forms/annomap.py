"""The paper's string-matching baseline (section 3.3)."""

import sys
from collections.abc import Iterator
from dataclasses import KW_ONLY, dataclass
from itertools import islice
from pathlib import Path

from medanno.annotation.memory import Embed, Memory, SpellingMemory
from medanno.batches import FormBatch
from medanno.encoders.questions import QuestionEncoder
from medanno.errors import require
from medanno.formats.forms.annotations import Annotation
from medanno.formats.review.precedents import Precedents
from medanno.models.forms.base import Annotator
from medanno.retrieval.concepts import best_concepts
from medanno.retrieval.strings import StringIndex, plain, trigram_similarity
from medanno.translators import translator_name


@dataclass(eq=False, repr=False)
class StringAnnotator(Annotator):
    """The best of TF-IDF, trigram and longest-common-substring similarity. A question may get no match."""

    threshold: float = 0.6
    """The paper's δ, which a similarity must exceed."""
    translator: str | None = None
    """opus-mt, a seq2seq model, a table or chat; or deepl, google or microsoft, which get the questions' texts."""
    group_selection: bool = False
    """Keep only the best of the candidates whose names are alike: their trigram similarity exceeds δ."""
    _: KW_ONLY
    chat_model: str | None = None
    """The model that the translator chat asks, at OPENAI_BASE_URL."""

    adjustable = (*Annotator.adjustable, "translator", "chat_model", "threshold", "group_selection")

    def __post_init__(self) -> None:
        super().__post_init__()
        require(0 <= self.threshold < 1, "--model.threshold must be at least 0, and below 1.")
        self._indexes: dict[Path, StringIndex] = {}

    def load_pretrained(self) -> None:
        self.encoders = [QuestionEncoder(translator_name(self.translator, self.chat_model))]

    def create_layers(self) -> None:
        self.encoders[0].translator = translator_name(self.translator, self.chat_model)  # Flags may replace these.

    def rank(self, batch: FormBatch, k: int) -> list[list[Annotation]]:
        terminology = batch.terminology
        if terminology.folder not in self._indexes:
            self._indexes = {terminology.folder: StringIndex(terminology.texts)}
        results = []
        for text in batch.texts[self.encoders[0].key]:
            matches = self._indexes[terminology.folder].matches(text, self.threshold)
            if self.group_selection:
                results.append(list(islice(self._group_leaders(best_concepts(terminology, matches, sys.maxsize)), k)))
            else:
                results.append(best_concepts(terminology, matches, k))
        return results

    def create_memory(self, precedents: Precedents, embed: Embed) -> Memory:
        return SpellingMemory(precedents, self.top_k, self.threshold)

    def _group_leaders(self, ranked: list[Annotation]) -> Iterator[Annotation]:
        leaders: list[str] = []
        for annotation in ranked:
            if all(trigram_similarity(plain(annotation.name), leader) <= self.threshold for leader in leaders):
                leaders.append(plain(annotation.name))
                yield annotation
