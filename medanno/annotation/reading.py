"""What is searched for a question: its text and its term, each in its own language and in English."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path

import numpy as np

from medanno.annotation.cleanup import clean_form, clean_question, section_title
from medanno.annotation.structure import (
    BARE,
    PROPERTY,
    SENTENCE,
    Qualifier,
    heading_of,
    parts_of,
    qualifier_of,
    term_of,
    with_reading,
    without_units,
)
from medanno.annotation.vocabulary import STOP_WORDS, WORD, Senses
from medanno.annotation.word_for_word import WordForWord, as_text
from medanno.annotation.wordings import Wordings
from medanno.errors import require
from medanno.formats.forms import Question
from medanno.formats.languages import base_language
from medanno.translators.chat import Rewrite
from medanno.translators.ding import ding_entries
from medanno.translators.glossary import BUILT_IN, built_in_entries, table_entries

DING, NONE = "ding", "none"
HANDICAP = 0.05
AS_WRITTEN, COGNATES_ONLY = 4.0, 0.5  # How good a question's English is, where a translation's is 1.


@dataclass(frozen=True)
class Query:
    """A search text with its English reading, and that reading's words. `handicap` is taken off its scores."""

    text: str
    english: str
    words: Sequence[Senses] = field(default=(), compare=False)
    handicap: float = 0.0


@dataclass(frozen=True)
class Reading:
    """A concept scores by the best of `queries`. `parts` are the terms that the question joins, each searched alone.

    `english_weight` multiplies the weight of an encoder that reads only English.
    """

    queries: Sequence[Query]
    section: Query
    parts: Sequence[Query] = ()
    qualifier: Qualifier = Qualifier.NONE
    english_weight: float = 1.0


def query_vectors(
    queries: Sequence[Query], embed: Callable[[list[str]], np.ndarray], english_share: float
) -> dict[Query, np.ndarray]:
    """Each query's mean of the vectors of its text and its English reading. That of an empty one is 0."""
    shares = {query: {query.text: 1 - english_share, query.english: english_share} for query in queries}
    shares |= {query: {query.text: 1} for query in queries if query.text == query.english}
    texts = sorted({text for own in shares.values() for text, share in own.items() if share and text}) or [""]
    vectors = dict(zip(texts, embed(texts), strict=True))
    vectors[""] = np.zeros_like(vectors[texts[0]])

    def mean(own: dict[str, float]) -> np.ndarray:
        used = [(vectors[text], share) for text, share in own.items() if share]
        return used[0][0] if len(used) == 1 else np.sum([share * v / np.linalg.norm(v) for v, share in used], 0)

    return {query: mean(own) for query, own in shares.items()}


def glossary_files(glossary: Sequence[str]) -> list[Path]:
    require(NONE not in glossary or len(glossary) == 1, "--model.glossary none switches all off, and stands alone.")
    return [Path(name).expanduser() for name in glossary if name not in (DING, NONE)]


@cache
def _common_english() -> frozenset[str]:
    return STOP_WORDS.union(*(WORD.findall(" ".join(senses).lower()) for senses in built_in_entries().values()))


class FormReader:
    """Reads forms for one terminology. `glossary` and `finds_structure` are settings of forms/best."""

    def __init__(self, wordings: Wordings, glossary: Sequence[str], finds_structure: bool) -> None:
        self.wordings, self.glossary, self.finds_structure = wordings, glossary, finds_structure
        self._word_for_word, self._query = cache(self._load), cache(self._new_query)

    def read(self, questions: Sequence[Question], rewrites: Sequence[Rewrite | None] = ()) -> list[Reading]:
        """The questions of one form in one language, perhaps with what a translator has made of each."""
        rewrites = rewrites or [None] * len(questions)
        written = [rewrite.translation if rewrite else q.text for q, rewrite in zip(questions, rewrites, strict=True)]
        language = base_language(questions[0].language) or self._language_of(questions)
        rows = zip(questions, clean_form(written, self.wordings.acronyms), rewrites, strict=True)
        return [self._reading(question, text, rewrite, language) for question, text, rewrite in rows]

    def _reading(self, question: Question, text: str, rewrite: Rewrite | None, form_language: str) -> Reading:
        language = "en" if rewrite else base_language(question.translated_to) or form_language
        if not self.finds_structure:
            return Reading([self._query(text, language)], self._query(section_title(question.section), form_language))
        title = section_title(heading_of(question.section))
        whole = self._word_for_word(language).completed(without_units(text))
        term, section = term_of(whole), self._query(term_of(title), form_language)
        headings = term_of(without_units(clean_question(question.parent))), section.text
        heading = next((own for own in headings if own and not BARE.fullmatch(own) and not PROPERTY.fullmatch(own)), "")
        heading = heading if language == form_language else self._query(heading, form_language).english
        if rewrite and rewrite.term:
            term = clean_question(rewrite.term, self.wordings.acronyms)
            queries = [self._query(term, "en"), self._query(whole, "en", 2 * HANDICAP)]
        elif heading and (not term or BARE.fullmatch(term)):
            queries = [self._query(term := heading, language), self._query(whole, language, 4 * HANDICAP)]
        elif heading and (question.is_option or PROPERTY.fullmatch(term)):
            queries = [self._query(f"{heading}: {term}", language), self._query(whole, language, HANDICAP)]
        else:
            queries = [self._query(whole, language)]
            if term and term != whole:  # A sentence's frame says less than what stands in brackets.
                queries.append(self._query(term, language, 0 if SENTENCE.match(whole) else 2 * HANDICAP))
        queries += self._in_english_alone(queries, language)
        # A family history holds for all that stands under it. A negation there, such as "No, because", does not.
        around = qualifier_of(question.section) | qualifier_of(question.parent)
        qualifier = qualifier_of(queries[0].text) | qualifier_of(question.text) | around & Qualifier.FAMILY
        qualifier = with_reading(qualifier, question.text, queries[0].english)
        parts = [self._query(part, language) for part in parts_of(term)]
        parts = [[*self._in_english_alone([part], language), part][0] for part in parts]
        reader = self._word_for_word(language)
        weight = AS_WRITTEN if language == "en" else 1.0 if reader.own or reader.built_in else COGNATES_ONLY
        return Reading(queries, section, parts, qualifier, 1.0 if rewrite else weight)

    def _in_english_alone(self, queries: Sequence[Query], language: str) -> list[Query]:
        """A glossary's entry is a sure translation, and its wording may mislead: "Thrombozyten" is no thrombosis."""
        entries = [own for own in queries if len(own.words) == 1 and self._word_for_word(language).is_entry(own.text)]
        return [replace(own, text=own.english) for own in entries]

    def _new_query(self, text: str, language: str, handicap: float = 0.0) -> Query:
        if NONE in self.glossary and not self.finds_structure:
            return Query(text, text)
        english = as_text(words := self._word_for_word(language).read(text))
        is_new = english and WORD.findall(english.lower()) != WORD.findall(text.lower())
        return Query(text, english if is_new else text, words, handicap)

    def _load(self, language: str) -> WordForWord:
        if NONE in self.glossary:
            return WordForWord(self.wordings, finds_cognates=False)
        own = table_entries(glossary_files(self.glossary), language)
        ding = ding_entries() if language == "de" and DING in self.glossary else {}
        return WordForWord(self.wordings, own, built_in_entries(language), ding, language != "en", language)

    def _language_of(self, questions: Sequence[Question]) -> str:
        """For a form that states none: that of most of its words. Empty if most are in no known language."""
        if NONE in self.glossary:
            return ""
        votes = Counter(dict.fromkeys([*BUILT_IN, "en", ""], 0))
        for word in (word for own in questions for word in WORD.findall(without_units(own.text)) if word.isalpha()):
            is_english = word.lower() in _common_english() or word.lower() in self.wordings.vocabulary
            languages = [language for language in BUILT_IN if self._word_for_word(language).knows(word)]
            if len(word) > 1 and not (languages and is_english):
                votes.update(languages or ["en" if is_english else ""])
        return max(votes, key=votes.__getitem__)
