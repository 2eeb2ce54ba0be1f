"""ranks.npz: where each image ranks among each concept's positive images, from which `compare` pairs AUROCs."""

import zipfile
import zlib
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from medanno.errors import InputError, require
from medanno.formats.atomic import atomic_path
from medanno.metrics.per_concept import Ranking, with_interval
from medanno.metrics.ranking import Estimate, mean_of

FORMAT_VERSION = 1
MAX_NAMED = 20  # With more concepts, only their mean is compared.
NAMED = "auroc:"


def write_ranks(path: Path, ranking: Ranking, leaked: Collection[str]) -> None:
    """The ranks give the AUROC of the scores, on any subset too, and take a small part of their room."""
    if not (rows := ranking.ranked_rows()):
        return
    assert ranking.scores is not None
    ranks = np.empty((len(rows), len(ranking.ids)), np.min_scalar_type(2 * len(ranking.ids)))
    for own, row in zip(ranks, rows, strict=True):
        positives = np.sort(ranking.scores[row][ranking.marks[row] > 0])
        own[:] = positives.searchsorted(ranking.scores[row]) + positives.searchsorted(ranking.scores[row], "right")
    arrays: dict[str, Any] = {"format_version": FORMAT_VERSION, "ids": ranking.ids, "groups": ranking.groups}
    arrays |= {"leaked": sorted(leaked), "concepts": [ranking.concepts[row] for row in rows]}
    # np.savez_compressed has no such quick level.
    with atomic_path(path) as scratch, zipfile.ZipFile(scratch, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        for name, array in (arrays | {"marks": ranking.marks[rows], "ranks": ranks}).items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as file:
                np.save(file, array)


def read_ranks(path: Path) -> tuple[Ranking, list[str]]:
    """The ranking, and the ids that leaked from training."""
    try:
        with np.load(path) as file:
            require(file["format_version"] <= FORMAT_VERSION, f"{path}: is from a later medanno. Upgrade medanno.")
            ids, groups, concepts, leaked = (file[name].tolist() for name in ("ids", "groups", "concepts", "leaked"))
            return Ranking(ids, groups, concepts, file["marks"], file["ranks"]), leaked
    except (OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(f"{path}: is damaged. Evaluate again, or remove it.") from error


def aurocs(ranking: Ranking, left_out: Collection[str]) -> dict[str, float]:
    """The mean AUROC and that of each concept, with intervals, for the other images."""
    estimates = _estimates(_without(ranking, left_out))
    return {key: value for name, own in estimates.items() for key, value in with_interval(name, own).items()}


def auroc_differences(ranking: Ranking, reference: Ranking, left_out: Collection[str]) -> dict[str, float]:
    """The same, less the reference's. Empty unless both have the same images and gold."""
    one, other = ([own.ids, [concept.upper() for concept in own.concepts]] for own in (ranking, reference))
    if one != other or not np.array_equal(ranking.marks, reference.marks):
        return {}
    # Only one of the two may have known the cases.
    groups = min(reference.groups, ranking.groups, key=lambda groups: len(set(groups)))
    row = {}
    for name, own in _estimates(*(_without(replace(r, groups=groups), left_out) for r in (ranking, reference))).items():
        row[f"{name}_difference"] = own.value
        row[f"{name}_difference_low"], row[f"{name}_difference_high"] = own.difference_interval()
    return row


def _estimates(ranking: Ranking, reference: Ranking | None = None) -> dict[str, Estimate]:
    def estimate(row: int) -> Estimate:
        return ranking.auroc(row).minus(reference.auroc(row)) if reference else ranking.auroc(row)

    rows = ranking.ranked_rows()
    named = {NAMED + ranking.concepts[row]: estimate(row) for row in rows if len(rows) <= MAX_NAMED}
    return {"macro_auroc": mean, **named} if (mean := mean_of(map(estimate, rows))) else {}


def _without(ranking: Ranking, ids: Collection[str]) -> Ranking:
    assert ranking.scores is not None
    kept = [image for image, id_ in enumerate(ranking.ids) if id_ not in ids]
    own, groups = ([texts[image] for image in kept] for texts in (ranking.ids, ranking.groups))
    return Ranking(own, groups, ranking.concepts, ranking.marks.take(kept, 1), ranking.scores.take(kept, 1))
