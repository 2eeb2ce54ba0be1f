"""`medanno check` for the image tasks' folders and files."""

import argparse
import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import combinations
from pathlib import Path
from typing import Any

from medanno.errors import require
from medanno.formats.images.cases import cases_of
from medanno.formats.images.checks import check_images, require_sound
from medanno.formats.images.folder import ImageFolder, ImageSample
from medanno.formats.images.ids import require_same_ids
from medanno.formats.images.label_table import KINDS, LabelColumns, position_of, read_label_table
from medanno.formats.images.labels import label_kind, labels_by_id, read_ids, read_labelled
from medanno.formats.images.layout import SPLIT_OF_WORD, SPLITS, kind_in_name
from medanno.formats.images.submissions import require_official_run
from medanno.formats.preview import preview
from medanno.formats.tables.records import is_json
from medanno.lists import as_list
from medanno.metrics.concepts import coverage
from medanno.metrics.label_statistics import caption_statistics, concept_statistics
from medanno.metrics.leaks import LEAK_KINDS, REPEATED_CAPTION, SHARED_CASE, Leak, find_leaks, fingerprints
from medanno.progress import progress
from medanno.splits import in_cases_of, merged


def describe_image_folder(
    root: Path, named: Mapping[str, Path], columns: LabelColumns, skips_missing: bool
) -> dict[str, Any]:
    folder = ImageFolder(root, named, columns)
    folder.skips_missing = skips_missing
    folder.kind = _kind_meant(folder)
    kinds = {kind: splits for kind in KINDS if (splits := folder.read(kind))}
    listed = {sample.id: sample for splits in kinds.values() for sample in merged(*splits.values())}.values()
    unlisted, missing = folder.unlisted(listed), [sample.id for sample in listed if sample.image is None]
    require(bool(listed or unlisted), f"{root}: holds neither label files nor images. docs/files.md gives the layout.")
    samples = [sample for sample in listed if sample.image]
    kinds = {kind: {name: [s for s in held if s.image] for name, held in own.items()} for kind, own in kinds.items()}
    images = [sample.image for sample in samples + unlisted if sample.image]
    checked = list(progress(check_images(images), "Checking images", "image", len(images)))
    require_sound(checked)
    facts = {"kind": "image folder", "images": len(images), "images_without_labels": len(unlisted)}
    facts |= {"missing_images": len(missing), "missing": missing} if missing else {}
    facts |= {"not_read": list(map(str, folder.index.unread))} if folder.index.unread else {}
    facts |= {kind: _describe_splits(kind, splits, folder.concept_names()) for kind, splits in kinds.items()}
    digests = {sample.id: result.digest for sample, result in zip(samples + unlisted, checked, strict=True)}
    splits = {
        name: [replace(sample, digest=digests[sample.id]) for sample in held]
        for name, held in _splits_to_audit(kinds, unlisted).items()
    }
    return facts | ({"leaks": _describe_leaks(splits)} if len(splits) > 1 else {})


def describe_label_file(
    path: Path, named: Mapping[str, Path], columns: LabelColumns, ids_file: Path | None, file_format: str | None
) -> dict[str, Any]:
    table, folder = read_label_table(path, columns), ImageFolder(path.parent, named, columns)
    kind = label_kind(table, columns) if table.headings[1:] or not table.headings else "concepts"
    is_by_study = bool(table.headings) and ("id" not in table.positions or "cases" in named)
    separator = columns.label_separator or (";" if ids_file else None)  # A submission knows no other.
    images = read_labelled(
        table, kind, replace(columns, label_separator=separator), folder.metadata_table() if is_by_study else None
    )
    require(bool(images), f"{path}: has a header but no rows.")
    if ids_file:
        require_same_ids(ids := read_ids(ids_file), ids_file, list(labels_by_id(images, kind)), path)
        require_official_run(table, kind, ids, file_format)
    splits: dict[str, list[ImageSample]] = defaultdict(list)
    cases = cases_of({image.cell: image for image in images}, [])
    for image in images:
        sample = ImageSample(image.cell, case=cases.get(image.cell, ""))
        splits[SPLIT_OF_WORD.get(image.split.lower(), image.split)].append(sample)
    sizes = {name: {"images": len(own), "cases": len({s.group for s in own})} for name, own in splits.items() if name}
    labels = [image.labels or () if kind == "concepts" else "".join((image.labels or ())[:1]) for image in images]
    return {
        "kind": f"label or run file of {kind}",
        "images": len(images),
        **({"splits": sizes} if sizes else {}),
        **_statistics(kind, labels, folder.concept_names()),
    }


def is_label_table(path: Path, args: argparse.Namespace) -> bool:
    """Whether it plainly lists images. With `id` and `text` alone, it could be a form."""
    start = preview(path)
    is_caption_json = is_json(start.text) and re.search(r'"(image_path|file_name|image_id)"', start.text)
    is_named = args.text_column or args.concept_column or args.name_column
    return not is_named and bool(is_caption_json or start.has({"image": ("file_name", "image_id")}, ["image"]))


def _kind_meant(folder: ImageFolder) -> str:
    """The kind of labels that --label_column or --labels speaks of."""
    if not (folder.columns.label_column or "labels" in folder.named):
        return "concepts"
    for kind in KINDS:
        folder.kind = kind
        for path, *_ in folder.label_files(kind).values():
            table = read_label_table(path, folder.columns)
            if all(position_of(table, name) is not None for name in as_list(folder.columns.label_column or [])):
                return kind_in_name(path) or label_kind(table, folder.columns)
    return "concepts"


def _splits_to_audit(
    kinds: Mapping[str, Mapping[str, list[ImageSample]]], unlisted: list[ImageSample]
) -> dict[str, list[ImageSample]]:
    """Each image once, with its caption if it has one. Without a test file, `evaluate` tests on the unlisted ones."""
    splits = {name: {s.id: s for held in kinds.values() for s in held.get(name, [])} for name in SPLITS}
    splits["test"] = splits["test"] or {sample.id: sample for sample in unlisted}
    return {name: list(by_id.values()) for name, by_id in splits.items() if by_id}


def _describe_splits(kind: str, splits: Mapping[str, list[ImageSample]], names: Mapping[str, str]) -> dict[str, Any]:
    train = splits.get("train", [])
    facts: dict[str, Any] = {}
    for name, samples in splits.items():
        facts[name] = {"images": len(samples), "cases": len({sample.group for sample in samples})}
        if name != "train" and train:
            facts[name]["images_with_a_case_in_train"] = len(in_cases_of(samples, train))
            if kind == "concepts":
                known = [concept for sample in train for concept in sample.concepts or ()]
                facts[name]["concept_uses_seen_in_train"] = round(
                    coverage([s.concepts or () for s in samples], known), 3
                )
    labels = [label for sample in merged(*splits.values()) if (label := sample.label(kind)) is not None]
    return {"splits": facts, **(_statistics(kind, labels, names) if labels else {})}


def _statistics(kind: str, labels: Sequence[Any], names: Mapping[str, str]) -> dict[str, Any]:
    return concept_statistics(labels, names) if kind == "concepts" else caption_statistics(labels)


def _describe_leaks(splits: Mapping[str, Sequence[ImageSample]]) -> dict[str, Any]:
    """What each split shares with those before it. A count is None where the data has no cases, or no captions."""
    images = {s.digest: s.image for samples in splits.values() for s in samples if s.image is not None}
    by_digest = fingerprints(images)
    facts = {}
    for earlier, later in combinations(splits, 2):
        pair = splits[later], splits[earlier]
        leaks = find_leaks(*pair, by_digest)
        is_known = {
            SHARED_CASE: all(any(sample.case for sample in samples) for samples in pair),
            REPEATED_CAPTION: all(any(sample.caption for sample in samples) for samples in pair),
        }
        counts = Counter(leak.kind for leak in leaks)
        facts[f"{later}_in_{earlier}"] = {
            "images": len(splits[later]),
            "leaked_images": len({leak.id for leak in leaks}),
            **{kind: counts[kind] if is_known.get(kind, True) else None for kind in LEAK_KINDS},
            **({"pairs": list(map(_pair, leaks))} if leaks else {}),
        }
    return facts


def _pair(leak: Leak) -> dict[str, Any]:
    return {name: value for name, value in leak._asdict().items() if value is not None}
