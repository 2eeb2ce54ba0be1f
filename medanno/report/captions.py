"""A report's section on captions: how their words overlap with the gold's."""

from collections import Counter
from collections.abc import Callable, Collection
from itertools import groupby
from typing import Any

from medanno.formats.images.folder import ImageSample
from medanno.metrics.caption_text import STOP_WORDS, tokens_2023
from medanno.metrics.captions import gold_captions, image_score
from medanno.metrics.factuality import content_words, evidence
from medanno.predictions import CaptionPrediction
from medanno.report.evaluated import Evaluated
from medanno.report.parts import MATCH_HEADINGS, Score, Section, Table, match_cells

SHARED, UNSUPPORTED = 1, 2  # Positions in report.js's MARKS.


def caption_section(evaluated: Evaluated) -> Section:
    assert evaluated.scores
    gold: Counter[str] = Counter()
    predicted, shared = gold.copy(), gold.copy()
    for sample, prediction in evaluated.labelled():
        right, given = Counter(tokens_2023(_closest_gold(sample, prediction))), Counter(tokens_2023(prediction.caption))
        gold.update(right)
        predicted.update(given)
        shared.update(right & given)
    words = sorted({*gold, *predicted}, key=lambda word: (-gold[word], -predicted[word], word))
    stop_words, others = ([word for word in words if (word in STOP_WORDS) is side] for side in (True, False))

    def cells(held: list[str]) -> list[object]:
        return match_cells(*(sum(uses[word] for word in held) for uses in (shared, predicted, gold)))

    fifths = Counter(min(int(score * 5), 4) for score in evaluated.scores.each("rouge1"))
    spread = [[f"{n / 5:g} to {(n + 1) / 5:g}", fifths[n], Score(fifths[n] / fifths.total())] for n in range(5)]
    kinds = [["All", *cells(words)], ["Stop words", *cells(stop_words)], ["Others", *cells(others)]]
    note = "A word is correct if the same image's gold caption has it."
    spelling = "Stop words are left out. Words are cut as for ROUGE-1, where digits become “number”: T2 is tnumber."
    by_word = [[word, *cells([word])] for word in others]
    return Section(
        "Word overlap",
        [
            Table("By kind of word", ["Words", *MATCH_HEADINGS], kinds, note),
            Table("By image", ["ROUGE-1", "Images", "Share"], spread),
            Table("By word", ["Word", *MATCH_HEADINGS], by_word, spelling, is_wide=True),
        ],
    )


def caption_case(sample: ImageSample, prediction: CaptionPrediction, clip: Callable[[str], str]) -> dict[str, Any]:
    """One image's captions, as runs of marked words."""
    gold, answer = _closest_gold(sample, prediction), prediction.caption
    known = None if sample.caption is None else evidence(gold_captions(sample), sample.concept_names)
    case: dict[str, Any] = {
        "gold": marked_words(clip(gold), answer),
        "predicted": marked_words(clip(answer), gold, known),
    }
    if prediction.word_support:
        support = prediction.phrases or {word: prediction.word_support[word] for word in prediction.supported_words}
        probabilities = (f"{text} {probability:.2f}" for text, probability in support.items())
        case["support"] = clip(", ".join(probabilities)) or "no word"
    return case


def marked_words(caption: str, other: str, known: Collection[str] | None = None) -> list[tuple[str, int]]:
    """The caption in runs of words that are `UNSUPPORTED` by the `known` ones, `SHARED` with `other`, or neither.

    As in ROUGE-1, a word is shared as often as it occurs in both.
    """
    unmatched = Counter(tokens_2023(other))
    marks = []
    for word in caption.split():
        tokens = Counter(tokens_2023(word))
        if is_shared := bool(tokens) and tokens <= unmatched:
            unmatched -= tokens
        is_supported = known is None or all(claim in known for claim in content_words(word))
        marks.append((word, SHARED * is_shared if is_supported else UNSUPPORTED))
    return [(" ".join(word for word, _ in run), mark) for mark, run in groupby(marks, key=lambda pair: pair[1])]


def _closest_gold(sample: ImageSample, prediction: CaptionPrediction) -> str:
    """Of several references, the one that ROUGE-1 counts."""
    return max(gold_captions(sample), key=lambda reference: image_score("rouge1", reference, prediction.caption))
