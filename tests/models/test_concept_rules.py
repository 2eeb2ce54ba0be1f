"""The vote rules, System 3 and k-NN, on small cases with known answers."""

import math
from dataclasses import dataclass
from types import SimpleNamespace

import pytest
import torch

from medanno.batches import Batch
from medanno.formats.images.folder import ImageSample
from medanno.models.concepts.base import ConceptSystem
from medanno.models.concepts.ensemble import ConceptEnsemble
from medanno.models.concepts.fallback import RetrievalOrTagger
from medanno.models.concepts.neighbours import NeighbourConcepts
from medanno.predictions import ConceptPrediction, Neighbour


@dataclass(eq=False, repr=False)
class Fixed(ConceptSystem):
    """Gives image n the letters of answers[n], behind neighbours of similarities[n]."""

    answers: tuple = ()
    similarities: tuple = ()

    def predict_batch(self, batch):
        behind = self.similarities or [()] * len(self.answers)
        return [
            ConceptPrediction(id_, dict.fromkeys(answer, 1.0), [Neighbour("n", s) for s in similarities])
            for id_, answer, similarities in zip(batch.ids, self.answers, behind, strict=True)
        ]


def split(*golds, vectors=None):
    samples = [ImageSample(str(n), concepts=tuple(gold)) for n, gold in enumerate(golds)]
    inputs = {"key": torch.tensor(vectors)} if vectors else {}
    return SimpleNamespace(
        samples=samples, concept_names={}, batches=lambda: [Batch(samples, inputs)], vectors=lambda _: inputs["key"]
    )


def answers(system, members, valid, groups=()):
    system.members.extend(members)
    system.member_groups = list(groups)
    system.build(valid, valid)
    return ["".join(sorted(prediction.concepts)) for prediction in system.predict_split(valid)]


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"rule": "majority"}, "ab"),  # c has exactly half of the votes, which is no majority.
        ({"rule": 3}, "abc"),
        ({"rule": "intersection"}, ""),
        ({"rule": "union", "within_folds": "intersection"}, "abe"),
        ({"rule": "intersection", "within_folds": "union"}, "ac"),
        ({"rule": "union", "within_folds": "union"}, "abcde"),
    ],
)
def test_vote_rules(settings, expected):
    members = [Fixed((answer,)) for answer in ["abc", "ab", "abc", "abd", "ace", "e"]]
    assert answers(ConceptEnsemble(**settings), members, split("a"), [0, 0, 1, 1, 2, 2]) == [expected]


@pytest.mark.parametrize(
    ("settings", "kept", "expected"),
    [
        ({"within_folds": "best"}, [1, 2, 5, 6], "a"),  # Three votes of four.
        ({"within_folds": "best", "keep": 3}, [1, 2, 5], "abc"),  # Two of three.
        ({"rule": "union", "keep": 2}, [1, 2], "abc"),
        ({"rule": "intersection", "keep": 2}, [1, 2], "ab"),
    ],
)
def test_members_are_chosen_on_validation(settings, kept, expected):
    ensemble = ConceptEnsemble(**settings)
    members = [Fixed((answer,)) for answer in ["x", "abc", "ab", "a", "y", "acx", "axyz", "z"]]
    assert answers(ensemble, members, split("abc"), [0, 0, 1, 1, 2, 2, 3, 3]) == [expected]
    assert ensemble.kept == kept
    assert list(ensemble.members) == [members[index] for index in kept]


def test_system_3_tunes_the_similarity_that_every_neighbour_must_exceed():
    retrieval = Fixed(("a", "x", "x"), similarities=([0.95, 0.815], [0.99, 0.8], [0.7, 0.7]))
    system = RetrievalOrTagger()
    assert answers(system, [retrieval, Fixed(("y", "b", "c"))], split("a", "b", "c")) == ["a", "b", "c"]
    assert system.tuned_similarity == 0.8


def knn(train, valid, **settings):
    system = NeighbourConcepts(**settings)
    system.encoders = [SimpleNamespace(key="key", vectors=lambda batch: batch.inputs["key"])]
    system.prepare(train)
    system.build(train, valid)
    return system, system.predict_split(valid)[0]


TRAIN = split("ax", "ab", "b", "z", vectors=[[1.0, 0.0], [0.8, 0.6], [0.6, 0.8], [0.0, 1.0]])


def test_votes_are_weighted_by_similarity():
    _, prediction = knn(TRAIN, split("ab", vectors=[[2.0, 0.0]]), k=3, threshold=0.4, temperature=0.2 / math.log(2))
    assert prediction.scores == pytest.approx({"a": 6 / 7, "x": 4 / 7, "b": 3 / 7})
    assert [neighbour.id for neighbour in prediction.neighbours] == ["0", "1", "2"]


def test_k_and_the_threshold_are_tuned_together():
    system, prediction = knn(TRAIN, split("ab", vectors=[[2.0, 0.0]]), temperature=1)
    assert (system.tuned_k, prediction.concepts) == (3, ["a", "b"])
