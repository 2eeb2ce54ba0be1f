"""Fits the weights by which forms/best scores near variants of earlier decisions, on dev questions.

    python -m benchmarks.variant_weights DIR…

A folder's train split is known. Without one, each form has the others known.
"""

import argparse
import json
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

import medanno
from benchmarks.published import OTHER_FORMS, as_inputs, folds, write_decisions
from medanno.annotation.memory import WEIGHTS
from medanno.cli.process import quiet_libraries
from medanno.datamodules.forms import FormData
from medanno.formats.forms.folder import find_table


def examples(root: Path, known: Path) -> Iterator[tuple[Any, ...]]:
    """For each new wording: its answers' features, which of them are right, and the system's confidence in the gold."""
    annotator, data = medanno.load("forms/best", data={"root": root}), FormData(root=str(root), known=str(known))
    embed = partial(annotator.system.embedded, annotator.system.device, False, True)
    for questions, decided in folds(root, "dev", ["train"] if find_table(root, "gold.train") else OTHER_FORMS):
        write_decisions(known, decided)
        (memory := annotator.system.create_memory(data.precedents(), embed)).meet(questions, embed)
        for question, own in zip(questions, annotator.predict(as_inputs(questions)), strict=True):
            if not memory.precedents.alike(question):
                answers, features = memory.features(question, own)
                gold, ranked = set(question.gold), own.by_size[max(own.by_size)]
                confidence = max((held.score for held in ranked if held.concept_id in gold), default=0)
                yield features, [not gold.isdisjoint(answer) for answer in answers], 0.97 * confidence + 0.003


def fit(sets: list[list[Any]]) -> dict[str, float]:
    """By the likelihood of the gold under the mixture. Each data set counts the same."""
    rows, most = [(1 / len(own), *row) for own in sets for row in own], max(len(row[1]) for own in sets for row in own)
    features, right = torch.zeros(len(rows), most + 1, len(WEIGHTS)).double(), torch.zeros(len(rows), most + 1)
    absent = torch.ones(len(rows), most + 1, dtype=torch.bool)
    for at, (_, own, is_right, confidence) in enumerate(rows):  # The first column stands for "none of them".
        features[at, 1 : len(own) + 1], absent[at, : len(own) + 1] = torch.from_numpy(own), False
        right[at, : len(own) + 1] = torch.tensor([confidence, *is_right])
    weights = torch.zeros(len(WEIGHTS), dtype=torch.float64, requires_grad=True)
    optimiser = torch.optim.LBFGS([weights], max_iter=500, line_search_fn="strong_wolfe")

    def loss() -> torch.Tensor:
        optimiser.zero_grad()
        shares = (features @ weights).masked_fill(absent, -np.inf).log_softmax(1)
        likelihoods = (shares + right.log()).logsumexp(1)
        (total := 1e-4 * weights @ weights - torch.tensor([row[0] for row in rows]).double() @ likelihoods).backward()
        return total

    optimiser.step(loss)
    return {name: round(weight, 2) for name, weight in zip(WEIGHTS, weights.tolist(), strict=True)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("roots", type=Path, nargs="+", metavar="DIR")
    with tempfile.TemporaryDirectory() as scratch, quiet_libraries():
        sets = [list(examples(root, Path(scratch, "known.csv"))) for root in parser.parse_args().roots]
    print(json.dumps(fit(sets), indent=4))


if __name__ == "__main__":
    main()
