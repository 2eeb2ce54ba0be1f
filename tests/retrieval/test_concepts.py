import math
import random
from collections import Counter

import numpy as np
import pytest
import torch
from scipy.spatial.distance import cdist

from medanno.cache.terminologies import Terminology, write_manifest, write_store
from medanno.formats.terminologies import Name, TerminologyFilters
from medanno.retrieval.concepts import nearest_concepts
from medanno.retrieval.strings import StringIndex, plain


@pytest.mark.parametrize(
    ("measure", "scipys"), [("cosine", "cosine"), ("euclidean", "euclidean"), ("manhattan", "cityblock")]
)
def test_a_concept_scores_as_its_best_name(measure, scipys, tmp_path):
    numbers = np.random.default_rng(0)
    index, queries = numbers.normal(size=(300, 8)).astype("f"), numbers.normal(size=(20, 8)).astype("f")
    index[:100] = queries[0] + 0.01 * index[:100]  # One concept owns the hundred names nearest to a query.
    pairs = [(row, "C00" if row < 100 else f"C{numbers.integers(1, 60):02}") for row in [*range(300), *range(250, 300)]]
    write_store(tmp_path, [Name(concept, f"näme {row:03}", "source") for row, concept in pairs])
    write_manifest(tmp_path, [], TerminologyFilters())
    found = nearest_concepts(torch.tensor(queries), index, Terminology(tmp_path), 5, measure)
    for annotations, distances in zip(found, cdist(queries, index, scipys), strict=True):
        best = {concept: row for row, concept in sorted(pairs, key=lambda pair: -distances[pair[0]])}
        expected = sorted(best, key=lambda concept: (distances[best[concept]], concept))[:5]
        assert [(a.concept_id, a.name) for a in annotations] == [(c, f"näme {best[c]:03}") for c in expected]
        assert [a.score for a in annotations] == pytest.approx(
            [(measure == "cosine") - distances[best[c]] for c in expected], abs=1e-5
        )


def naive_similarity(query, name, names):
    def weights(text):
        held = {word: sum(word in other.split() for other in names) for word in text.split()}
        return {
            word: n * (math.log((1 + len(names)) / (1 + held[word])) + 1) for word, n in Counter(text.split()).items()
        }

    ours, theirs = weights(query), weights(name)
    tf_idf = (
        sum(weight * theirs.get(word, 0) for word, weight in ours.items())
        / math.hypot(*ours.values())
        / math.hypot(*theirs.values())
    )
    ours, theirs = ({f" {text} "[n : n + 3] for n in range(len(text))} for text in (query, name))
    common = max(end - start for end in range(len(query) + 1) for start in range(end + 1) if query[start:end] in name)
    return max(tf_idf, 2 * len(ours & theirs) / (len(ours) + len(theirs)), common / max(len(query), len(name)))


@pytest.mark.parametrize("threshold", [0.41, 0.61])
def test_sparse_string_matching_finds_what_all_pairs_find(threshold):
    rng, words = random.Random(0), ["pain", "painful", "chest", "back", "backache", "sleep", "sleepless", "night"]
    names = [" ".join(rng.choices(words, k=rng.randint(1, 4))) for _ in range(80)]
    index = StringIndex([*(f"{name.title()}?" for name in names)])
    for query in [*names[:5], "chest pains", "ackache nigh", "sleep apnoea syndrome", "xyz"]:
        scores = {row: naive_similarity(query, name, names) for row, name in enumerate(names)}
        assert dict(index.matches(query, threshold)) == pytest.approx(
            {row: s for row, s in scores.items() if s > threshold}
        )


@pytest.mark.parametrize(
    "texts",
    [
        ["HER2", "HER2+", "HER2-", "HER2++"],
        ["Rh(+)", "Rh(-)"],
        ["Age < 18", "Age > 18", "Age ≥ 18", "Age 18"],
        ["ER+ PR-", "ER- PR+", "ER-/PR-"],
        ["T-score -2.5", "T-score 2.5", "T-score 2-5", "T-score 2/5"],
        ["TSH ↑", "TSH ↓"],
        ["Neutrophils (%)", "Neutrophils"],
    ],
)
def test_texts_that_differ_in_a_sign_are_no_perfect_match(texts):
    assert len(set(map(plain, texts))) == len(texts)
    for row, text in enumerate(texts):
        assert StringIndex(texts).matches(text, 0.999) == [(row, 1.0)]


@pytest.mark.parametrize(
    "texts",
    [
        ["HER2-", "her2 -", "HER2−?", "HER2 (-)", "HER2⁻"],
        ["Age >= 18", "age ≥18:"],
        ["Pain - chest", "pain, chest", "Pain-chest"],
        ["2,5 mg", "2.5 mg"],
        ["1 - 2 days", "1–2 days"],
        ["COVID-19", "Covid 19"],
    ],
)
def test_punctuation_and_the_spelling_of_a_sign_do_not_count(texts):
    assert len(set(map(plain, texts))) == 1
