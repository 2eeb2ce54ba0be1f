"""From matching texts to k different concepts. A concept scores as its best name, and ties go to the lower id."""

from collections.abc import Iterable

import numpy as np
from torch import Tensor

from medanno.cache.terminologies import Terminology
from medanno.formats.forms.annotations import Annotation
from medanno.retrieval.topk import Measure, top_k


def best_concepts(terminology: Terminology, matches: Iterable[tuple[int, float]], k: int) -> list[Annotation]:
    """The k best concepts of `matches`, which are (row, score), best first, and are read only as far as needed."""
    found: dict[str, Annotation] = {}
    floor = -np.inf
    for row, score in matches:
        if score < floor:
            break
        for name in terminology.names(row):
            found.setdefault(name.concept_id, Annotation(name.concept_id, name.name, name.source, name.code, score))
        if len(found) >= k:
            floor = score
    return sorted(found.values(), key=lambda annotation: (-(annotation.score or 0), annotation.concept_id))[:k]


def nearest_concepts(
    queries: Tensor, index: np.ndarray, terminology: Terminology, k: int, measure: Measure = "cosine"
) -> list[list[Annotation]]:
    """Each query's k nearest concepts. Where a few concepts own all the nearest names, more names are searched."""
    results: list[list[Annotation]] = [[] for _ in queries]
    pending, depth = list(range(len(queries))), 6 * k
    while pending:
        matches = top_k(queries[pending], index, depth, measure)
        unsettled = []
        for query, rows, scores in zip(pending, matches.rows.tolist(), matches.similarities.tolist(), strict=True):
            results[query] = best = best_concepts(terminology, zip(rows, scores, strict=True), k)
            if depth < len(index) and (len(best) < k or best[-1].score == scores[-1]):
                unsettled.append(query)
        pending, depth = unsettled, 8 * depth
    return results
