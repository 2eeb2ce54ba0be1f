"""All that knows of an earlier stored format. It turns the old into today's as it is opened, and imports no torch."""

import hashlib
from collections.abc import Callable, Mapping
from dataclasses import fields
from pathlib import Path
from typing import Any

import numpy as np

from medanno.arguments import fits
from medanno.errors import require

Content = Mapping[str, Any]


# Checkpoints


def upgrade_checkpoint(content: dict[str, Any]) -> None:
    """In place. Versions 1 and 2 lack some keys of a system's record."""

    def upgrade(record: dict[str, Any]) -> None:
        added: dict[str, Any] = {
            "objects": [],
            "run_id": None,
            "is_built": True,
            "is_initialised": True,
            "trained_share": None,
        }
        record.update(added | record)
        for part in filter(None, [*record.get("members", ()), record.get("baseline")]):
            upgrade(part)

    upgrade(content.get("system", {}))


def require_whole(content: Any, path: Path | str) -> None:
    """A last.ckpt of release 0.1 has only Lightning's state."""
    require(
        not (isinstance(content, dict) and {"loops", "position"} <= content.keys() and "format" not in content),
        f"{path}: is from medanno 0.1.0, and serves --resume only. Resume it, and use its model.ckpt.",
    )


def stored_settings(record: Content, cls: Any) -> dict[str, Any]:
    """A system's settings in a checkpoint of any version.

    Before version 3, an argument of the wrong type, such as `loss="dice"`, was stored and had no effect.
    """
    wrong = {own.name for own in fields(cls) if not fits(own, record["settings"].get(own.name))}
    return cls.earlier_settings | {name: value for name, value in record["settings"].items() if name not in wrong}


def resumed_record(content: Content) -> Content | None:
    """The system's record in a last.ckpt. One of release 0.1 has none."""
    return content.get("system")


def best_score(content: Content, callback: str) -> float:
    """Of a best.ckpt. Release 0.1 kept it outside the callback's state."""
    return (
        content["valid_loss"] if "valid_loss" in content else float(content["callbacks"][callback]["best_model_score"])
    )


def add_loader_state(content: dict[str, Any], state: dict[str, int]) -> None:
    """Release 0.1 had no stateful loader."""
    content["loops"]["fit_loop"]["state_dict"].setdefault("combined_loader", [state])


def split_settings_to_recut(stored: Content) -> dict[str, Any]:
    """Splits are cut again by the cases that their release found. Release 0.1 took none from a label table."""
    return {"case_column": "", "case_rules": 1, **stored}


CASE_HEADINGS_OF_RULES_1 = {
    "case": ("Case", "case_id", "study_id", "uid"),
    "patient": ("Patient", "patient_id", "subject_id"),
}


def cases_by_rules_1(labelled: Content, metadata: Content) -> dict[str, str]:
    """Each image's case up to release 0.2, in which even a study in the metadata outranked a label table's patient."""
    patients = {row.study: row.patient for row in metadata.values() if row.study and row.patient}
    listed = {id_: row.patient or patients.get(row.study, row.study) for id_, row in metadata.items()}
    return {id_: case for id_, row in labelled.items() if (case := listed.get(id_) or row.patient or row.study)}


# Run folders


def upgrade_recipe(content: Any) -> Any:
    """A config.yaml of release 0.1 says `sync_batchnorm: false`, though that release always synchronised."""

    def without(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: without(item) for key, item in value.items() if key != "sync_batchnorm"}
        return list(map(without, value)) if isinstance(value, list) else value

    is_old = isinstance(content.get("versions"), dict) and content["versions"].get("medanno") == "0.1.0"
    return without(content) if is_old else content


def recipe_settings(cls: Any, model: dict[str, Any]) -> dict[str, Any]:
    """A config.yaml of an earlier release spells out every setting that it knew, and lacks the later ones."""
    first = {setting.name for setting in fields(cls) if not setting.kw_only}
    return cls.earlier_settings | model if first <= model.keys() else model


def signature_by_size(data: Any, splits: tuple[str, ...]) -> str:
    """A DataModule's `signature` in release 0.1, which knew an image by its file's size."""

    def size(image: Any) -> int:
        path = getattr(image, "path", image)
        return path.stat().st_size if isinstance(path, Path) and path.exists() else 0

    is_of_images = hasattr(data, "folder")
    return data.signature(splits, lambda images: list(map(size, images))) if is_of_images else data.signature(splits)


def has_signature_by_size(versions: Content) -> bool:
    """Whether the `versions` of a config.yaml are from release 0.1, which had no digests of models either."""
    return "models" not in versions


def member_still_fits(folder: Path, read: Callable[[Path], Content], digests: Callable[[str], set[str]]) -> bool:
    """Whether a member's folder of release 0.1 serves: it is unfinished, or it saw the images that the job has now."""
    if not (folder / "model.ckpt").exists():
        return folder.exists()
    seen = read(folder)["system"]["remembered"]
    return all(
        not seen[name] or digests(split) <= {*seen["trained_on"], *seen["tuned_on"]}
        for split, name in (("train", "trained_on"), ("valid", "tuned_on"))
    )


def ids_with_empty_gold(ids: list[str], gold_digests: list[str]) -> set[str]:
    """The images without concepts in a samples.csv. Earlier releases scored those too."""
    empty = hashlib.sha256(b"[]").hexdigest()[:12]
    return {id_ for id_, digest in zip(ids, gold_digests, strict=True) if digest == empty}


# The cache. The first arrays in it had no checksum, so their content must show whether a power cut zeroed them.


def offsets_look_whole(offsets: np.ndarray, end: int) -> bool:
    return bool(offsets[-1] == end and (np.diff(offsets) >= 0).all())


def rows_look_whole(array: np.ndarray, block_rows: int = 256) -> bool:
    rows = array.reshape(len(array), -1)
    blocks = (rows[start : start + block_rows] for start in range(0, len(rows), block_rows))
    return all(block.any(axis=1).all() and np.isfinite(block).all() for block in blocks)


def finite_rows(vectors: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Those of `rows` that hold no NaN. Release 0.1 stored whatever an encoder gave."""
    return rows[np.isfinite(vectors[rows]).reshape(len(rows), -1).all(1)] if vectors.dtype.kind == "f" else rows


# Review sheets


def sheet_headings(headings: list[str], rows: list[list[str]], plain: Callable[[str], str]) -> list[str]:
    """In version 1, a column with a name that version 2 has taken is the user's, and gets its number after that."""
    columns = [place for place, heading in enumerate(headings) if heading == "review_format"]
    versions = {row[place][:1] for place in columns for row in rows if any(row[place : place + 1])}
    if versions != {"1"} or {"preferred_name", "decided_under"} <= set(headings):  # Old rows may stay in version 2.
        return headings
    taken = set(map(plain, ("reading", "preferred_name", "language", "file_path", "decided_under")))
    return [f"{text} ({number})" if plain(text) in taken else text for number, text in enumerate(headings, 1)]


def has_inner_section_only(review_format: str) -> bool:
    """A row of version 1 lacks the groups around its question's section."""
    return review_format[:1] in ("", "1")
