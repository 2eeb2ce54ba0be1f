"""A partial index: only the names that a cheap proxy of the encoder shortlists for the questions are embedded.

The proxy is a ridge map from the mean of a name's token embeddings to its true vector. Questions keep their true
vectors, so it needs to know only the terminology's language. The shortlist does not depend on what the cache holds.
"""

from collections import Counter
from collections.abc import Sequence
from itertools import islice
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize, pad

from medanno.annotation.wordings import Wordings
from medanno.cache.arrays import Strings
from medanno.distributed import collectives
from medanno.encoders.index import names_to_embed
from medanno.encoders.questions import QuestionEncoder
from medanno.progress import note_once, progress
from medanno.retrieval.topk import PartialBank, top_k

FITTED_NAMES, RIDGE = 1500, 0.3
BY_PROXY, BY_SPELLING, BY_GROUP = 70, 30, 40  # Names for each question.
VOTES, BLOCK = 3, 20_000
NEW_BY_QUERY = 40  # About, since the shortlists of many queries overlap.
QUICK_ON_CPU, QUICK_ON_GPU = 10_000, 500_000  # Names that are embedded in a few minutes.


def saves_time(
    wordings: Wordings, encoders: Sequence[QuestionEncoder], queries: int, device: torch.device, fast: bool
) -> bool:
    """Whether whole indexes take long, and that many queries need only a part of them. Every rank runs it."""
    limit = QUICK_ON_CPU if device.type == "cpu" else QUICK_ON_GPU
    if len(wordings.texts) <= max(limit, FITTED_NAMES + queries * NEW_BY_QUERY):
        return False
    new = max(
        collectives.gather(max(names_to_embed(wordings, e.sentences, device, fast, e.name_prompt) for e in encoders))
    )
    if new > limit:
        note_once(
            f"Embedding only the names that the questions need, out of {len(wordings.texts):,}. "
            "--data.lazy false builds the whole index, which makes later runs faster."
        )
    return new > limit


def partial_indexes(
    names: Any, encoders: Sequence[QuestionEncoder], questions: Any, device: torch.device, fast: bool
) -> dict[str, PartialBank]:
    """For each encoder's key, the same rows of `names`: a terminology, or its wordings. Every rank runs it."""

    def embedded(rows: np.ndarray) -> dict[str, PartialBank]:
        texts = [names.texts[row] for row in rows.tolist()]
        return {encoder.key: PartialBank(rows, encoder.embed_names(texts, device, fast)) for encoder in encoders}

    def shortlisted() -> np.ndarray:
        found = [_by_proxy(names.texts, e, sample[e.key], questions.searched_vectors(e.key), each) for e in encoders]
        if isinstance(names, Wordings):
            found += [names.spelling.nearest(query.text, BY_SPELLING)[0] for query in questions.queries]
        return np.unique(np.concatenate([sample[encoders[0].key].rows, *found]))

    each = min(BY_PROXY, 2 * BY_PROXY // len(encoders))  # Further encoders share the room of two.
    sample = embedded(np.arange(0, len(names.texts), max(1, len(names.texts) // FITTED_NAMES)))
    banks = embedded(rows := collectives.on_rank_zero(shortlisted))
    if not isinstance(names, Wordings):
        return banks
    nearest = np.hstack([top_k(questions.embeddings[key], bank, VOTES).rows for key, bank in banks.items()])
    groups = [group for form in questions.forms for group in _voted_groups(nearest[form], names)]
    return embedded(np.union1d(rows, names.in_groups(groups)))


def _by_proxy(texts: Strings, encoder: QuestionEncoder, sample: PartialBank, queries: Tensor, count: int) -> np.ndarray:
    def features(some: Sequence[str]) -> Tensor:
        return pad(normalize(encoder.sentences.token_means(some)), (0, 1), value=1)

    known = features([texts[row] for row in sample.rows.tolist()]).double()
    gram = known.T @ known + RIDGE * torch.eye(known.shape[1])
    mapping = torch.linalg.solve(gram, known.T @ normalize(torch.from_numpy(sample.vectors).double())).float()
    cosines, rows, remaining = queries[:, :0], queries[:, :0].long(), iter(texts)
    for start in progress(range(0, len(texts), BLOCK), f"Shortlisting names for {encoder.name}", "block"):
        new = normalize(queries) @ normalize(features(list(islice(remaining, BLOCK))) @ mapping).T
        best = new.topk(min(count, new.shape[1]))
        cosines, rows = torch.cat([cosines, best.values], 1), torch.cat([rows, best.indices + start], 1)
        cosines, kept = cosines.topk(min(count, cosines.shape[1]))
        rows = rows.gather(1, kept)
    return rows.flatten().numpy()


def _voted_groups(nearest: np.ndarray, wordings: Wordings) -> list[int]:
    """The groups that several of a form's questions are near, the densest in votes first, as far as there is room."""
    votes = Counter(
        g for rows in nearest for g in set(wordings.groups_of(wordings.concepts_of(rows)[1]).indices.tolist())
    )
    chosen, room = [], BY_GROUP * len(nearest)
    for group in sorted(votes, key=lambda group: (-(votes[group] ** 2) / wordings.group_sizes[group], group)):
        if votes[group] > 1 and wordings.group_sizes[group] <= room:
            chosen.append(group)
            room -= wordings.group_sizes[group]
    return chosen
