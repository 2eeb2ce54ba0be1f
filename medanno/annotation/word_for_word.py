"""A question's word-for-word reading in English. Compounds are split, and the terminology chooses each word's sense."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import groupby, islice, product

from medanno.annotation.morphology import (
    GERMAN_ENDINGS,
    MIN_PART,
    PART_ENDINGS,
    SPANISH_ENDINGS,
    Endings,
    dictionary_forms,
    spellings,
)
from medanno.annotation.vocabulary import Senses, stems
from medanno.annotation.wordings import Wordings
from medanno.translators.glossary import TOKEN, Entries, entry_key, small_words

# The weight of a source's first sense. Each further one has STEP less.
GLOSSARY, COGNATE, PARTS, DING, STEP = 1.0, 0.9, 0.75, 0.6, 0.06
MAX_PHRASE, MAX_SENSES, MIN_COGNATE, MAX_COMPOUND = 6, 8, 5, 60
NAMES_SEARCHED, NAMES_VOTING, VOTE = 40, 3, 1.0
SHARED_PART = re.compile(r"(?<=[a-zß-ÿ])-(?=(?:, \w+-)*(?: (?:und|oder|bzw\.) | ?/ ?)(?P<compound>\w+))")
SIGNS = {"+": "positive", "-": "negative", "↑": "increased", "↓": "decreased"}
SIGNED = re.compile(r"(?!(?:Ca|Mg|Fe|Zn|Cu|NH|HCO|PO|SO)\d)(?P<word>Rh|[A-Z]\w*[A-Z\d])(?P<sign>[-+])")  # No ion.
ROMAN_DEGREE = re.compile(r"\b(I{1,3}|IV) ?°")
PUNCTUATION = re.compile(r"([,:;](?= )|[()\[\]])")


def as_text(words: Iterable[Senses]) -> str:
    """Each word in its best sense."""
    text = " ".join(word for word, _ in groupby(word for senses in words for word in next(iter(senses)).split()))
    return re.sub(r" (?=[,:;)\]])|(?<=[(\[]) ", "", text)


@dataclass(frozen=True)
class WordForWord:
    """Reads one language. `own` has the user's entries, which win. Without any entries it still finds cognates."""

    wordings: Wordings
    own: Entries = field(default_factory=dict)
    built_in: Entries = field(default_factory=dict)
    ding: Mapping[str, str] = field(default_factory=dict)
    finds_cognates: bool = True
    language: str = "de"

    @property
    def _endings(self) -> Endings:
        return SPANISH_ENDINGS if self.language == "es" else GERMAN_ENDINGS

    @property
    def _is_german(self) -> bool:
        return self.language == "de" and bool(self.built_in or self.ding)

    def read(self, text: str) -> list[Senses]:
        """The longest phrase comes first, then the word less its ending, then its parts. An unknown word is kept."""
        text = ROMAN_DEGREE.sub(r"\1. Grades", text) if self._is_german else text
        words = [self._ranked(senses) for clause in PUNCTUATION.split(text) for senses in self._clause(clause)]
        return self._as_names_have_them([senses for senses in words if "" not in senses])

    def knows(self, word: str) -> bool:
        """Whether a dictionary has the word, or its parts."""
        return (
            word in self.built_in
            or self._is_listed(word, self._endings)
            or 0 < len(self._split(entry_key(word))) <= len(word) / 5
        )

    def is_entry(self, text: str) -> bool:
        """Whether all of the text is one entry of a glossary. Ding's are too many-sided to count."""
        keys = [text, *dictionary_forms(entry_key(text), self._endings)]
        return any(key in self.own or key in self.built_in for key in keys)

    def completed(self, text: str) -> str:
        """Writes "Leber- und Nierenversagen" out as "Leberversagen und Nierenversagen"."""

        def with_last_part(found: re.Match[str]) -> str:
            compound = found["compound"]
            for at in range(MIN_PART, len(compound) - MIN_PART):
                if self._is_listed(compound[:at], PART_ENDINGS) and self._is_listed(compound[at:], self._endings):
                    return compound[at:]
            return found[0]

        return SHARED_PART.sub(with_last_part, text)

    def _is_listed(self, word: str, endings: Endings) -> bool:
        return any(form in self.built_in or form in self.ding for form in dictionary_forms(entry_key(word), endings))

    def _as_names_have_them(self, words: list[Senses]) -> list[Senses]:
        """Prefers the senses that stand together in the names which are nearest to all the words."""
        if all(len(senses) == 1 for senses in words):
            return words
        searches = as_text(words), " ".join(sense for senses in words for sense in senses)
        rows = {row for text in searches for row in self.wordings.spelling.nearest(text, NAMES_SEARCHED)[0].tolist()}
        names = [self.wordings.texts[row] for row in sorted(rows)]
        asked, named = self.wordings.vocabulary.overlaps(words, names)
        fits = sorted(zip(2 * asked * named / (asked + named + 1e-9), names, strict=True), reverse=True)[:NAMES_VOTING]

        def vote(sense: str) -> float:
            own = stems(sense)
            return max((fit * (len(own & stems(name)) / max(len(own), 1)) ** 2 for fit, name in fits), default=0)

        return [dict(sorted(senses.items(), key=lambda pair: -pair[1] - VOTE * vote(pair[0]))) for senses in words]

    def _clause(self, clause: str) -> Iterator[Senses]:
        if clause in set(",:;()[]"):
            yield {clause: GLOSSARY}
        tokens = TOKEN.findall(clause)
        while tokens:
            phrases = ((size, self._phrase(tokens[:size])) for size in range(min(MAX_PHRASE, len(tokens)), 1, -1))
            size, senses = next((pair for pair in phrases if pair[1]), (1, {}))
            yield from [senses] if senses else self._word(tokens[0])
            del tokens[:size]

    def _phrase(self, tokens: Sequence[str]) -> Senses:
        key = entry_key(" ".join(tokens))
        if key in self.own:
            return _weighted(self.own[key], GLOSSARY)
        if any(entry_key(token.rstrip(".")) in self.own for token in tokens):
            return {}
        senses = _weighted(self.built_in.get(key, ()), GLOSSARY)
        if self._is_small(tokens[0]) or self._is_small(tokens[-1]):  # Ding has idioms such as "in Form".
            return senses
        is_used = self.wordings.vocabulary.share_known
        used = {sense: weight for sense, weight in self._in_ding(key).items() if stems(sense) and is_used(sense) == 1}
        if used and not senses:
            return _merged(self._joined([word for token in tokens for word in self._word(token)]), used)
        return used | senses

    def _word(self, token: str) -> list[Senses]:
        """One word, or the parts of a compound that no dictionary has."""
        if token in ("↑", "↓"):
            return [{SIGNS[token]: GLOSSARY}]
        if (signed := SIGNED.fullmatch(token)) and entry_key(token) not in self.own:
            return [*self._word(signed["word"]), {SIGNS[signed["sign"]]: GLOSSARY}]
        word = token.rstrip(".")
        key, dotted = entry_key(word), entry_key(token)
        if found := self.own.get(dotted) or self.own.get(key) or (word != token and self.built_in.get(dotted)):
            return [_weighted(found, GLOSSARY)]
        if word != key and word in self.built_in:  # An abbreviation, which the terminology may have as it is.
            return [{word: DING} | _weighted(self.built_in[word], GLOSSARY)]
        if self._is_small(word) and not word.isupper():
            return [_weighted(self.built_in[key], GLOSSARY)]
        if len(word) < 2 or not word.isalpha() or (len(word) < 6 and not word[1:].islower()):
            return [{word: GLOSSARY}]
        whole, parts = self._inflected(key, self._endings, word), self._split(key)
        if not whole:
            return parts or [{word: GLOSSARY}]
        is_settled = key in self.built_in or any(form in self.own for form in dictionary_forms(key, self._endings))
        is_settled |= any(
            key.startswith(small) for small in small_words(self.language) if len(small) > MIN_PART
        )  # "Unterschrift"
        return [
            whole if is_settled or not 0 < len(parts) <= (len(key) + 1) / 5 else _merged(self._joined(parts), whole)
        ]

    def _inflected(self, key: str, endings: Endings, word: str = "") -> Senses:
        forms = dictionary_forms(key, endings)
        if found := next((self.own[form] for form in forms if form in self.own), None):
            return _weighted(found, GLOSSARY)
        senses: Senses = {}
        listed = [form for form in forms if form in self.ding][:3]
        for place, form in enumerate(listed):
            senses = {sense: weight - 0.1 * place for sense, weight in self._in_ding(form).items()} | senses
        is_long = self.finds_cognates and len(key) >= MIN_COGNATE
        cognates = map(self.wordings.vocabulary.cognate, spellings(word or key, self.language) if is_long else ())
        if cognate := next(filter(None, cognates), ""):
            # A short word that Ding translates otherwise is mostly a false friend.
            is_likely = not senses or len(key) > 7 or stems(cognate) in map(stems, senses)
            senses[cognate] = COGNATE if is_likely else DING - 0.1
        for form in forms:
            is_own_form = form == key or (
                (len(form) > 3 or form in listed[:1] or not listed) and not self._is_small(form)
            )
            if form in self.built_in and is_own_form:
                return senses | _weighted(self.built_in[form], GLOSSARY)
        return senses

    def _split(self, key: str) -> list[Senses]:
        """The cheapest split of a German compound: few and long parts, which the terminology uses."""
        best: dict[int, tuple[float, list[Senses]]] = {0: (0, [])}
        for end in range(MIN_PART, len(key) + 1) if self._is_german and len(key) <= MAX_COMPOUND else ():
            for start in [at for at in best if MIN_PART <= end - at < len(key) and not 0 < len(key) - end < MIN_PART]:
                cost, senses = self._part(key[start:end], start == 0, end == len(key))
                if senses and (end not in best or best[start][0] + cost < best[end][0]):
                    best[end] = best[start][0] + cost, [*best[start][1], senses]
        cost, parts = best.get(len(key), (0, []))
        return parts if cost < len(key) / 3 + 0.5 else []

    def _part(self, part: str, is_first: bool, is_last: bool) -> tuple[float, Senses]:
        """What it costs as a part of a compound, and its senses."""
        affixes = [f"-{part}", f"-{part[:-1]}"] if is_last else [f"{part}-"]
        affix = next((self.built_in[own] for own in affixes if own in self.built_in), ())
        senses = self._inflected(part, self._endings if is_last else PART_ENDINGS) | _weighted(affix, GLOSSARY)
        if senses and (affix or not self._is_small(part) or (is_first and len(part) > MIN_PART)):
            is_doubtful = len(part) == MIN_PART and not affix and part not in self.built_in
            unused = 1 - max(map(self.wordings.vocabulary.share_known, senses))
            return 1 + 1 / len(part) + 0.6 * is_doubtful + 0.5 * unused, senses
        return 2 + len(part) / 5, {part: GLOSSARY} if len(part) >= 5 and (is_first or is_last) else {}

    def _joined(self, parts: Sequence[Senses]) -> Senses:
        choices = product(*(list(self._ranked(senses))[:2] for senses in parts))
        return _weighted([" ".join(filter(None, choice)) for choice in islice(choices, 4)], PARTS)

    def _ranked(self, senses: Senses) -> Senses:
        """Senses gain by being words that the terminology uses, and uses often."""
        vocabulary = self.wordings.vocabulary
        weights = {
            sense: weight + vocabulary.share_known(sense) + 0.03 * (vocabulary.commonness(sense) - sense.count(" "))
            for sense, weight in senses.items()
            if stems(sense) or weight >= GLOSSARY
        }
        return dict(sorted((weights or senses).items(), key=lambda pair: -pair[1])[:MAX_SENSES])

    def _is_small(self, word: str) -> bool:
        """Whether it is an article, a preposition or the like, for which Ding has only misleading senses."""
        return (key := entry_key(word)) in self.built_in and key in small_words(self.language)

    def _in_ding(self, key: str) -> Senses:
        return _weighted(self.ding[key].split("|"), DING) if key in self.ding else {}


def _merged(one: Senses, other: Senses) -> Senses:
    return {sense: max(one.get(sense, 0), other.get(sense, 0)) for sense in one | other}


def _weighted(senses: Sequence[str], first: float) -> Senses:
    return {sense: first - STEP * place for place, sense in enumerate(dict.fromkeys(senses))}
