"""Questions as batches: translated, cleaned and embedded, with the terminology's indexes."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from medanno.annotation.lazy import partial_indexes, saves_time
from medanno.annotation.reading import FormReader, Query, Reading, query_vectors
from medanno.annotation.wordings import Wordings
from medanno.batches import FormBatch
from medanno.datamodules.forms import FormData
from medanno.encoders.index import open_index
from medanno.encoders.questions import QuestionEncoder
from medanno.formats.forms import Question

MAX_FORM = 512  # A longer one counts as several, so that the work for a batch stays bounded.


class QuestionInputs:
    """The callable from some of `questions` to their batch. Without `stores`, their vectors stay out of the cache.

    `texts`, `embeddings` and `indexes` go by an encoder's key. `forms` has each form's rows, in one language.
    Encoders that clean share one `Reading` of each question, whose first query is its text and its embedding.
    """

    def __init__(
        self,
        encoders: Sequence[QuestionEncoder],
        questions: Sequence[Question],
        data: FormData,
        device: torch.device,
        stores: bool = True,
    ) -> None:
        self.questions, self.terminology, self.forms = questions, data.concepts, forms_of(questions)
        self.texts: dict[str, list[str]] = {}
        self.embeddings: dict[str, Tensor] = {}
        self.indexes: dict[str, Any] = {}
        self.wordings: dict[int, Wordings] = {}  # By the version of the clean-up.
        self.readings: list[Reading] = []
        self.query_vectors: dict[str, dict[Query, np.ndarray]] = {}
        self._rows = {question.id: row for row, question in enumerate(questions)}
        by_clean_up, trains = defaultdict(list), data.needs and data.needs.trains
        for encoder in {encoder.key: encoder for encoder in encoders}.values():
            self._read(encoder, data, device)
            if encoder.sentences:
                by_clean_up[encoder.cleans].append(encoder)
        for version, own in by_clean_up.items():
            names = self.wordings[version] if version else self.terminology
            for encoder in own if questions else ():
                self._embed(encoder, device, data.fast, stores)
            if (is_lazy := data.lazy) is None and version and questions and not trains:
                is_lazy = saves_time(self.wordings[version], own, len(self.queries), device, data.fast)
            if is_lazy and questions:
                self.indexes |= partial_indexes(names, own, self, device, data.fast)
            for done, encoder in enumerate(() if is_lazy else own):
                self.indexes[encoder.key] = open_index(
                    names, encoder.sentences, device, data.fast, encoder.name_prompt, len(own) - done
                )

    def __call__(self, questions: Sequence[Question]) -> FormBatch:
        rows = [self._rows[question.id] for question in questions]
        return FormBatch(
            list(questions),
            {key: vectors[rows] for key, vectors in self.embeddings.items()},
            texts={key: [held[row] for row in rows] for key, held in self.texts.items()},
            terminology=self.terminology,
            indexes=self.indexes,
            wordings=self.wordings,
            with_whole_forms=partial(self.whole_forms, questions),
            readings=[self.readings[row] for row in rows] if self.readings else (),
            query_vectors=self.query_vectors,
        )

    def whole_forms(self, questions: Sequence[Question]) -> FormBatch:
        """All questions of the forms that those belong to, form by form."""
        wanted = {self._rows[question.id] for question in questions}
        forms = [form for form in self.forms if not wanted.isdisjoint(form)]
        return replace(self([self.questions[row] for form in forms for row in form]), form_sizes=list(map(len, forms)))

    def vectors(self, key: str, questions: Sequence[Question]) -> Tensor:
        return self.embeddings[key][[self._rows[question.id] for question in questions]]

    @property
    def queries(self) -> list[Query]:
        return list(dict.fromkeys(query for reading in self.readings for query in (*reading.queries, *reading.parts)))

    def searched_vectors(self, key: str) -> Tensor:
        """All that an encoder's index is searched with."""
        if key not in self.query_vectors:
            return self.embeddings[key]
        return torch.from_numpy(np.array([self.query_vectors[key][query] for query in self.queries]))

    def _read(self, encoder: QuestionEncoder, data: FormData, device: torch.device) -> None:
        if not encoder.cleans:
            self.texts[encoder.key] = encoder.texts(self.questions, device)
            return
        self.wordings[encoder.cleans] = wordings = data.wordings(encoder.cleans)
        if not self.readings:
            reader = FormReader(wordings, encoder.glossary, encoder.finds_structure)
            rewrites = encoder.rewrites(self.questions, device)
            by_row: dict[int, Any] = {}
            for rows in self.forms:
                readings = reader.read([self.questions[row] for row in rows], [rewrites[row] for row in rows])
                by_row |= dict(zip(rows, readings, strict=True))
            self.readings = [by_row[row] for row in range(len(self.questions))]
        self.texts[encoder.key] = [reading.queries[0].text for reading in self.readings]

    def _embed(self, encoder: QuestionEncoder, device: torch.device, fast: bool, stores: bool) -> None:
        embedded = partial(encoder.embed_questions, device=device, fast=fast, stores=stores)
        if not encoder.cleans:
            self.embeddings[encoder.key] = torch.from_numpy(embedded(self.texts[encoder.key]))
            return
        queries = [*self.queries, *(reading.section for reading in self.readings)]
        vectors = self.query_vectors[encoder.key] = query_vectors(queries, embedded, encoder.english_share)
        self.embeddings[encoder.key] = torch.from_numpy(np.array([vectors[own.queries[0]] for own in self.readings]))


def forms_of(questions: Sequence[Question]) -> list[list[int]]:
    """The rows of each form, in one language."""
    rows = defaultdict(list)
    for row, question in enumerate(questions):
        rows[question.form, question.language, question.is_option].append(row)
    return [own[at : at + MAX_FORM] for own in rows.values() for at in range(0, len(own), MAX_FORM)]
