"""The paper's two workflows (section 3.2): a multilingual encoder, or a translator and an English one."""

from dataclasses import KW_ONLY, dataclass

from medanno.annotation.memory import CosineMemory, Embed, Memory
from medanno.batches import FormBatch
from medanno.encoders.questions import QuestionEncoder
from medanno.encoders.sentence import Pooling
from medanno.formats.forms.annotations import Annotation
from medanno.formats.review.precedents import Precedents
from medanno.models.forms.base import Annotator
from medanno.retrieval.concepts import nearest_concepts
from medanno.retrieval.topk import Measure
from medanno.translators import translator_name

PAPER_MODELS = {
    "M1": "sentence-transformers/distiluse-base-multilingual-cased-v1",
    "M2": "sentence-transformers/xlm-r-100langs-bert-base-nli-mean-tokens",
    "M3": "sentence-transformers/stsb-xlm-r-multilingual",
}


@dataclass(eq=False, repr=False)
class SentenceAnnotator(Annotator):
    """The concepts whose names are nearest to the whole question."""

    encoder: str = PAPER_MODELS["M1"]
    """A sentence-transformers model, by its name or folder; M1, M2 or M3; or forms/finetune's checkpoint."""
    translator: str | None = None
    """opus-mt, a seq2seq model, a table or chat; or deepl, google or microsoft, which get the questions' texts."""
    pooling: Pooling = "default"
    """The model's own, another, or wk for SBERT-WK."""
    measure: Measure = "cosine"
    """A distance gives negative scores, so that higher is always better."""
    _: KW_ONLY
    query_prompt: str = ""
    """What goes before each question, such as "query: " for e5."""
    name_prompt: str = ""
    """What goes before each name, such as "passage: "."""
    chat_model: str | None = None
    """The model that the translator chat asks, at OPENAI_BASE_URL."""

    adjustable = (*Annotator.adjustable, "translator", "chat_model", "measure")

    def load_pretrained(self) -> None:
        name, prompts = PAPER_MODELS.get(self.encoder, self.encoder), (self.query_prompt, self.name_prompt)
        self.encoders = [
            QuestionEncoder(translator_name(self.translator, self.chat_model), name, self.pooling, prompts=prompts)
        ]

    def create_layers(self) -> None:
        self.encoders[0].translator = translator_name(self.translator, self.chat_model)  # Flags may replace these.

    def rank(self, batch: FormBatch, k: int) -> list[list[Annotation]]:
        key = self.encoders[0].key
        return nearest_concepts(batch.inputs[key], batch.indexes[key], batch.terminology, k, self.measure)

    def create_memory(self, precedents: Precedents, embed: Embed) -> Memory:
        """Decided wordings are not translated, and their cosines cannot be ranked among distances."""
        is_comparable = self.measure == "cosine" and not self.translator
        return CosineMemory(precedents, self.top_k, embed) if is_comparable else Memory(precedents)
