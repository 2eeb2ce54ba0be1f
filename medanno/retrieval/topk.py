"""Exact top-k in blocks. Memory grows with the rows that tie, not with the bank, and ties go to the lower row."""

import warnings
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

from medanno.cpu_kernels import products
from medanno.precision import full_precision

# A float32 matmul rounds differently from row to row, so even copies of one vector do not tie. It only finds the
# candidates, all rows within this margin of the k-th best, and their order is settled in float64.
MARGIN = 1e-5
DECIMALS = 10
RESCORE_ELEMENTS = 2**20
Measure = Literal["cosine", "euclidean", "manhattan"]
Bank = Tensor | np.ndarray


class Matches(NamedTuple):
    """The nearest rows of a bank, with their similarities. Both are (queries, k), best first."""

    similarities: Tensor
    rows: Tensor


@dataclass(frozen=True)
class PartialBank:
    """Some `rows` of a bank, in rising order. It is searched and read by the whole bank's row numbers."""

    rows: np.ndarray
    vectors: np.ndarray

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, rows: Any) -> np.ndarray:
        return self.vectors[self.rows.searchsorted(rows)]


@torch.no_grad()
def top_k(
    queries: Tensor,
    bank: Bank | PartialBank,
    k: int,
    measure: Measure = "cosine",
    query_block: int = 512,
    bank_block: int | None = None,
) -> Matches:
    """The min(k, rows) nearest rows of `bank` (rows, d), which may be memory-mapped, to each of `queries` (n, d).

    For a distance, the similarity is its negative.
    """
    if isinstance(bank, PartialBank):
        found = top_k(queries, bank.vectors, k, measure, query_block, bank_block)
        return Matches(found.similarities, torch.from_numpy(bank.rows).to(queries.device)[found.rows])
    if not len(queries) or not len(bank):
        return Matches(queries[:, :0].float(), queries[:, :0].long())
    bank_block = bank_block or (4096 if queries.is_cpu else 65_536)  # On a CPU, its cosines stay in the cache.
    with full_precision(queries.device):
        blocks = [
            _by_cosine(block, bank, k, bank_block)
            if measure == "cosine"
            else _by_distance(block, bank, k, measure, bank_block)
            for block in queries.split(query_block)
        ]
    return Matches(torch.cat([block.similarities for block in blocks]).float(), torch.cat([b.rows for b in blocks]))


def _by_distance(queries: Tensor, bank: Bank, k: int, measure: Measure, bank_block: int) -> Matches:
    queries = queries.double()
    best = Matches(queries[:, :0], queries[:, :0].long())
    for start in range(0, len(bank), bank_block):
        block = _read(bank, slice(start, start + bank_block), queries.device).double()
        exact = -torch.cdist(queries, block, 2 if measure == "euclidean" else 1).round(decimals=6)
        top = exact.topk(min(k, len(block))).values[:, -1:]
        rows = exact.topk(int((exact >= top).sum(1).max().clamp_min(1))).indices.sort().values  # With all that tie.
        similarities = torch.cat([best.similarities, exact.gather(1, rows)], 1)
        best = _ordered(similarities, torch.cat([best.rows, rows + start], 1), k)
    return best


def _by_cosine(queries: Tensor, bank: Bank, k: int, bank_block: int, spare: int = 8) -> Matches:
    queries = normalize(queries.double())
    rough = _roughly_nearest(queries.float(), bank, k + spare, bank_block)
    rows = rough.rows.sort().values
    best = _ordered(_exact_cosines(queries, bank, rows), rows, k)
    if k + spare < len(bank):
        (tied,) = (rough.similarities[:, -1] >= rough.similarities[:, k - 1] - MARGIN).nonzero(as_tuple=True)
        # The more candidates, the fewer queries at once.
        for some in tied.split(max(1, RESCORE_ELEMENTS // (16 * spare))) if len(tied) else ():
            best.similarities[some], best.rows[some] = _by_cosine(queries[some], bank, k, bank_block, 16 * spare)
    return best


def _roughly_nearest(queries: Tensor, bank: Bank, count: int, bank_block: int) -> Matches:
    """The candidates by float32 cosine. A query skips the selection in each block that holds nothing better."""
    count = min(count, len(bank))
    similarities = queries.new_full((len(queries), count), -torch.inf)
    rows = torch.zeros_like(similarities, dtype=torch.long)
    for start in range(0, len(bank), bank_block):
        block = _read(bank, slice(start, start + bank_block), queries.device).float()
        cosines = products(queries, block).div_(block.norm(dim=1).clamp_min(1e-12))
        (gaining,) = (~(cosines.amax(1) <= similarities[:, -1])).nonzero(as_tuple=True)
        top = (cosines if len(gaining) == len(queries) else cosines[gaining]).topk(min(count, len(block)))
        merged = torch.cat([similarities[gaining], top.values], 1).topk(count)
        rows[gaining] = torch.cat([rows[gaining], top.indices + start], 1).gather(1, merged.indices)
        similarities[gaining] = merged.values
    return Matches(similarities, rows)


def _exact_cosines(queries: Tensor, bank: Bank, rows: Tensor) -> Tensor:
    if rows.shape[1] * 32 > len(bank) and len(bank) * queries.shape[1] <= 8 * RESCORE_ELEMENTS:
        # With this many, one matmul is cheaper than gathering them.
        cosines = (queries @ normalize(_read(bank, slice(None), queries.device).double()).T).gather(1, rows)
        return cosines.round(decimals=DECIMALS)
    askers = torch.arange(len(queries), device=queries.device).repeat_interleave(rows.shape[1])
    step = max(1, RESCORE_ELEMENTS // queries.shape[1])
    parts = [
        (normalize(_read(bank, some, queries.device).double()) * queries[own]).sum(1)
        for some, own in zip(rows.flatten().split(step), askers.split(step), strict=True)
    ]
    return torch.cat(parts).view_as(rows).round(decimals=DECIMALS)


def _ordered(similarities: Tensor, rows: Tensor, k: int) -> Matches:
    """The k best of each row, best first. Of equals, the earlier column wins."""
    order = similarities.argsort(dim=1, descending=True, stable=True)[:, :k]
    return Matches(similarities.gather(1, order), rows.gather(1, order))


def _read(bank: Bank, rows: slice | Tensor, device: torch.device) -> Tensor:
    if isinstance(bank, Tensor):
        return bank[rows.to(bank.device) if isinstance(rows, Tensor) else rows].to(device)
    with warnings.catch_warnings(action="ignore"):  # A mapped file is read-only, and nothing here writes to it.
        return torch.from_numpy(np.asarray(bank[rows.cpu().numpy() if isinstance(rows, Tensor) else rows])).to(device)
