"""An image data set on disk: label files for each split, cases, concept names, and images found by id."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from medanno import migrations
from medanno.errors import InputError, require, some_of
from medanno.formats.images import layout
from medanno.formats.images.cases import cases_of, listed_in, require_no_other_patients
from medanno.formats.images.ids import listed_id, listed_path, renamed_to, table_ids
from medanno.formats.images.index import ImageIndex
from medanno.formats.images.label_table import (
    PATIENTS,
    USUAL,
    LabelColumns,
    named_position,
    position_of,
    read_label_table,
)
from medanno.formats.images.labels import Labelled, read_concepts, read_labelled, rows_by_id
from medanno.formats.images.layout import SPLIT_OF_WORD, SPLITS, tables_in
from medanno.formats.images.marks import is_covariate, mark_positions
from medanno.formats.images.metadata import read_concept_names, read_metadata, values_in
from medanno.formats.images.pictures import ImageSource
from medanno.formats.preview import preview
from medanno.formats.tables.table import Table
from medanno.formats.terminologies import read_names
from medanno.lists import as_list
from medanno.progress import warn_once

ALL_SPLITS = "all"


@dataclass(frozen=True)
class ImageSample:
    """An image with its labels.

    `concepts` and `caption` are None where unknown, and a normal image has empty `concepts`. An image with no known
    case is a case of its own.
    """

    id: str
    image: ImageSource | None = None
    case: str = ""
    concepts: tuple[str, ...] | None = None
    caption: str | None = None
    digest: str = ""
    manual_concepts: tuple[str, ...] | None = None
    """The gold of ImageCLEF's secondary F1."""
    concept_names: tuple[str, ...] = ()
    """Beside a caption: the names of the image's concepts, whose words count as `supported`."""
    references: tuple[str, ...] = ()
    """All its captions, if it has several. Scores use them all, and training the first."""
    marked: tuple[str, ...] = ()
    """If its label is a 0 or 1 for each concept, and not a list: all those concepts."""
    uncertain: tuple[str, ...] = ()
    """Concepts that count neither as present nor as absent."""
    pooled: tuple[str, ...] = ()
    """If it stands for a study: the ids of its images."""

    @property
    def group(self) -> str:
        """What splits and bootstrap samples keep together."""
        return f"case {self.case}" if self.case else f"image {self.id}"

    @property
    def counts_in_f1(self) -> bool:
        """A normal image does if its label is marked. ImageCLEF's F1, for lists, leaves it out."""
        return bool(self.concepts or self.marked)

    def label(self, kind: str) -> Any:
        return self.concepts if kind == "concepts" else self.caption


class ImageFolder:
    """An image data set on disk.

    `named` overrides the layout. Its keys are `images`, `labels`, `cases`, `concept_names`, `terminology` and such
    as `train_concepts`. `columns` speak of the labels of `kind`.
    """

    def __init__(
        self, root: Path | None, named: Mapping[str, Path], columns: LabelColumns = USUAL, kind: str = "concepts"
    ) -> None:
        if root is not None and not root.is_dir():
            cause = "is a file, not a folder" if root.exists() else "no such folder"
            raise InputError(f"{root}: {cause}. --data.root names the folder with the label files and the images.")
        self.root, self.named, self.columns, self.kind = root, named, columns, kind
        self.skips_missing = False

    def label_files(self, kind: str) -> dict[str, list[Path]]:
        """By split, or under `ALL_SPLITS`. A split's labels may lie in the Parquet files that hold its images."""
        named = {split: [path] for split in SPLITS if (path := self.named.get(f"{split}_{kind}"))}
        if (whole := self.named.get("labels")) and (kind == self.kind or self._holds(whole, kind)):
            return {ALL_SPLITS: [whole], **named}
        files = {split: named.get(split) or self._found_files(split, kind) for split in SPLITS}
        if any(files.values()):
            return {split: paths for split, paths in files.items() if paths}
        tables = (path for name in layout.WHOLE_TABLES for path in tables_in(self.root) if path.stem.lower() == name)
        return next(({ALL_SPLITS: [path]} for path in tables if self._holds(path, kind)), {})

    def read(self, kind: str, with_other_kind: bool = False) -> dict[str, list[ImageSample]]:
        """The given splits, each sorted by id. A sample's image is None where no file has its id."""
        splits, listed = self._listed(kind)
        ids = [sample.id for samples in splits.values() for sample in samples]
        changes: dict[str, Mapping[str, Any]] = {"case": self._cases(listed, kind)}
        if kind == "concepts":
            changes["manual_concepts"] = renamed_to(ids, self._manual_concepts())
        else:
            changes["concept_names"] = self.names_by_image()
        if with_other_kind:
            other, field = ("captions", "caption") if kind == "concepts" else ("concepts", "concepts")
            changes[field] = {s.id: s.label(other) for samples in self._samples(other).values() for s in samples}
        return {
            split: [replace(s, **{name: held[s.id] for name, held in changes.items() if s.id in held}) for s in samples]
            for split, samples in splits.items()
        }

    def require_cases(self, samples: Sequence[ImageSample]) -> None:
        """Before those samples are cut into splits: raises if the tables hint at patients that the cut would ignore."""
        if self.columns.case_column is not None or self.columns.case_rules == 1:
            return
        own = [table for table in self._own_tables() if sum(map(bool, table.headings)) > 2]  # Not just ids and labels.
        groups, labels = {sample.id: sample.group for sample in samples}, as_list(self.columns.label_column or [])
        require_no_other_patients(groups, [*self._case_tables(self.kind), *own], labels)
        if not (unknown := [sample.id for sample in samples if not sample.case]):
            return
        if self._metadata and (absent := self._absent_from_metadata(unknown)):
            raise InputError(
                f"{self._metadata.path}: has cases, but no row for {len(absent)} of {len(samples)} images: "
                f"{some_of(absent, 3)}. Add them, under the heading ID, or let each be a case of its own with "
                "--data.case_column ''."
            )
        warn_once(
            f"No patient or study is known for {len(unknown)} of {len(samples)} images, so they are split one by one. "
            "If a patient may have several, name the column of patients with --data.case_column."
        )

    def unlisted(self, listed: Iterable[ImageSample]) -> list[ImageSample]:
        taken = {key for sample in listed for key in (sample.id, sample.image)}
        samples = (ImageSample(id_, self.index.find(id_)) for id_ in self.index.ids if id_ not in taken)
        return [sample for sample in samples if sample.image not in taken]

    def concept_names(self) -> dict[str, str]:
        stems = {path: path.stem.lower() for path in tables_in(self.root)}
        found = (path for path, stem in stems.items() if stem.endswith("cui_mapping") or stem == "concepts")
        path = self.named.get("concept_names") or next(found, None)
        return read_concept_names(path) if path else {}

    def names_by_image(self) -> dict[str, tuple[str, ...]]:
        """The names of each image's concepts; the id stands for a concept without one. Captions can do without."""
        try:
            names = {concept.upper(): name for concept, name in self.concept_names().items()}
            samples = [sample for split in self._samples("concepts").values() for sample in split]
        except InputError as error:
            if any("concept" in name for name in self.named):
                raise
            warn_once(f"`supported` goes by the gold captions alone. {error}")
            return {}
        return {sample.id: tuple(names.get(c.upper(), c) for c in sample.concepts or ()) for sample in samples}

    def terms(self) -> Iterable[tuple[str, str]]:
        """(concept, name) pairs to find in captions: the terminology's if one is named, else the concepts' names."""
        if path := self.named.get("terminology"):
            return ((name.concept_id, name.name) for name in read_names([path]))
        with suppress(InputError):  # `names_by_image` has warned of it.
            return self.concept_names().items()
        return ()

    def column_values(self, heading: str, ids: Sequence[str]) -> dict[str, str]:
        """Those images' cells in a column of metadata.csv, or else of the label files."""
        tables = [*filter(None, [self.metadata]), *self._own_tables()]
        require(bool(tables), f"No table has the column {heading}. Name one with --data.cases FILE.")
        found = [table for table in tables if position_of(table, heading) is not None] or tables[:1]
        found = found[:1] if found[0] is self.metadata else found
        return {
            id_: v for table in found for id_, v in renamed_to(ids, values_in(table, heading, "--by or --pool")).items()
        }

    def metadata_table(self, is_image: Any = None) -> Table | None:
        found = (path for path in tables_in(self.root) if path.stem.lower() == "metadata" and path.suffix != ".json")
        path = self.named.get("cases") or next(found, None)
        return read_metadata(path, "cases" in self.named, self.columns, is_image) if path else None

    @property
    def metadata(self) -> Table | None:
        """The metadata, if it lists images."""
        return self._metadata if self._metadata and "id" in self._metadata.positions else None

    @cached_property
    def _metadata(self) -> Table | None:
        return self.metadata_table(self.index.has)

    @cached_property
    def image_places(self) -> list[Path]:
        """Without a root or a folder of images, they are looked for beside the label files."""
        if place := self.named.get("images") or self.root:
            return [place]
        return sorted({path.parent for name, path in self.named.items() if name.startswith((*SPLITS, "labels"))})

    @cached_property
    def index(self) -> ImageIndex:
        index = ImageIndex(self.image_places)
        index.warn_of_unread()
        return index

    def _own_tables(self) -> list[Table]:
        return [self._table(path, self.kind) for paths in self.label_files(self.kind).values() for path in paths]

    def _samples(self, kind: str) -> dict[str, list[ImageSample]]:
        return self._listed(kind)[0]

    def _listed(self, kind: str) -> tuple[dict[str, list[ImageSample]], dict[str, Labelled]]:
        """The splits, without cases; and each image's row, by its id."""
        files, listed = self.label_files(kind), {}
        splits: dict[str, dict[str, ImageSample]] = defaultdict(dict)
        seen: dict[str, Path] = {}
        for own_split, path in [(split, path) for split, paths in files.items() for path in paths]:
            images = self._labelled(path, kind, own_split)
            names = self._splits_of(images, path, own_split, is_only=len(files) == 1)
            samples = self._located(images, path, kind)
            if shared := [sample.id for sample in samples if sample.id in seen]:
                raise InputError(
                    f"{path}: has ids that are repeated from {seen[shared[0]]}: {some_of(shared)}. "
                    "Keep each image in one split."
                )
            for name, sample, image in zip(names, samples, images, strict=True):
                require(sample.id not in seen, f"{path}: two rows mean the image {sample.image}. Keep one.")
                seen[sample.id] = path
                if image.labels is not None or name == "test":  # There, an unlabelled image still gets a prediction.
                    splits[name][sample.id], listed[sample.id] = sample, image
        return {name: [splits[name][id_] for id_ in sorted(splits[name])] for name in SPLITS if name in splits}, listed

    def _labelled(self, path: Path, kind: str, split: str) -> list[Labelled]:
        """A test file with ids alone lists images whose labels are unknown."""
        table = self._table(path, kind)
        require(bool(table.rows), f"{path}: has a header but no rows. Fill it, or remove it.")
        if split == "test" and all(sum(map(bool, row.cells)) == 1 for row in table.rows):
            return [Labelled(table.cell(row, "id") or row.cells[0], None) for _, row in rows_by_id(table)]
        columns = self._columns(kind, table)
        for flag, heading in {"split_column": columns.split_column, "case_column": columns.case_column}.items():
            if heading and not (self._metadata and position_of(self._metadata, heading) is not None):
                named_position(table, heading, f"--data.{flag}")
        is_by_image = "id" in table.positions and any(self.index.has(table.cell(row, "id")) for row in table.rows)
        images = read_labelled(table, kind, columns, None if is_by_image else self.metadata)
        require(
            split == "test" or any(image.labels for image in images),
            f"{path}: no image has {kind}. Each row needs an id, then a comma or a tab, then its {kind}.",
        )
        return images

    def _splits_of(self, images: Sequence[Labelled], path: Path, split: str, is_only: bool) -> list[str]:
        """A column decides for a table of all splits, or if the user names it. Without one, all is for training."""
        words = [image.split for image in images]
        is_asked = split == ALL_SPLITS or bool(self.columns.split_column)
        if is_asked and not any(words) and self.metadata and "split" in self.metadata.positions:
            ids = table_ids([image.cell for image in images])
            given = renamed_to(ids, {id_: self.metadata.cell(row, "split") for id_, row in rows_by_id(self.metadata)})
            words = [given.get(id_, "") for id_ in ids]
        names = [SPLIT_OF_WORD.get(word.lower(), "") for word in words]
        if not any(words) or not (is_asked or (is_only and all(names) and len(set(names)) > 1)):
            return ["train" if split == ALL_SPLITS else split] * len(images)
        if unknown := [repr(word) for word, name in zip(words, names, strict=True) if not name]:
            raise InputError(
                f"{path}: has the split {some_of(dict.fromkeys(unknown))}, which is not train, valid or test. "
                "Rename it, or ignore the column with --data.split_column ''."
            )
        return names

    def _located(self, images: Sequence[Labelled], table: Path, kind: str) -> list[ImageSample]:
        cells = [image.cell for image in images]
        samples, split = [], SPLIT_OF_WORD.get(table.parent.name.lower()) if table.stem.lower() == "metadata" else None
        for image, id_, entry in zip(images, table_ids(cells), self.index.locate(cells, table), strict=True):
            if entry and split and SPLIT_OF_WORD.get(entry.path.partition("/")[0].lower(), split) != split:
                entry = None  # train/metadata.csv does not speak of test/0.png.
            if entry and "/" in entry.id:
                id_ = entry.id
            elif not entry and self.index.ids and listed_path(image.cell) != listed_id(image.cell):
                id_ = image.cell  # As the user will look for it.
            labels: dict[str, Any] = {"concepts": image.labels, "marked": image.marked, "uncertain": image.uncertain}
            if kind == "captions" and image.labels is not None:
                labels = {"caption": "".join(image.labels[:1]), "references": image.labels * (len(image.labels) > 1)}
            samples.append(ImageSample(id_, entry and entry.source, **labels))
        return samples

    def _table(self, path: Path, kind: str) -> Table:
        return read_label_table(path, self._columns(kind), self.index.has)

    def _columns(self, kind: str, table: Table | None = None) -> LabelColumns:
        """The other kind's files may have the usual headings, whatever the user has named."""
        if kind == self.kind:
            return self.columns
        has_id = table is None or position_of(table, self.columns.id_column or "") is not None
        return replace(self.columns, label_column=None, id_column=self.columns.id_column if has_id else None)

    def _holds(self, path: Path, kind: str) -> bool:
        """Whether a table whose name does not say so has labels of that kind."""
        try:
            table = self._table(path, kind)
        except InputError:
            if kind == self.kind and path.stem.lower() != "metadata" and path.suffix != ".json" and not self.named:
                raise
            return False
        if named := as_list(self._columns(kind).label_column or []):
            return position_of(table, named[0]) is not None or path.stem.lower() != "metadata"
        if kind in table.positions or kind != "concepts" or path.stem.lower() == "metadata":
            return kind in table.positions
        return not all(is_covariate(table.headings[n]) for n in mark_positions(table))

    def _found_files(self, split: str, kind: str) -> list[Path]:
        found = [path for path in tables_in(self.root) if layout.is_label_file(path, split, kind)]
        found = [path for path in found if path.name == f"{split}_{kind}.csv"] or found
        found = [path for path in found if path.suffix not in (".json", ".jsonl")] or found
        if len(found) > 1 and not all(path in self.index.parquet_files for path in found):
            raise InputError(
                f"Several files may hold the {split} {kind}: {some_of(found)}. Name one: --data.{split}_{kind}."
            )
        if len(found) == 1 or (found := self._shards(split, kind)):
            return found
        others = (path for path in layout.split_tables(self.root, split) if path not in self.named.values())
        return next(([path] for path in others if self._holds(path, kind)), [])

    def _shards(self, split: str, kind: str) -> list[Path]:
        """As Hugging Face names them: data/train-00000-of-00027.parquet, or train/0000.parquet."""
        shards = [path for path in self.index.parquet_files if self.root and layout.split_in_name(path) == split]
        if not shards or not self._holds(shards[0], kind):
            return []
        if (stated := re.search(r"-of-(\d+)", shards[0].name)) and len(shards) < int(stated[1]):
            fault = f"{shards[0].parent}: has only {len(shards)} of the {int(stated[1])} {split} files."
            require(self.skips_missing, f"{fault} Add the others, or go on without them with --data.skip_missing true.")
            warn_once(fault)
        return shards

    def _case_tables(self, kind: str) -> list[Table]:
        """The metadata, and those label files of the other kind that name patients."""
        patients = {"patient": [self.columns.case_column] if self.columns.case_column else PATIENTS}
        other = "captions" if kind == "concepts" else "concepts"
        tables = [self._metadata] if self._metadata else []
        for path in tables_in(self.root) if self.columns.case_column != "" else ():
            with suppress(InputError):  # That task will say what is wrong with its file.
                if layout.kind_in_name(path) == other and preview(path).has(patients, patients):
                    tables.append(self._table(path, other))
        return tables

    def _cases(self, images: Mapping[str, Labelled], kind: str) -> dict[str, str]:
        if self.columns.case_rules == 1:
            listed = renamed_to(images, listed_in(self.metadata)) if self.metadata else {}
            return migrations.cases_by_rules_1(images, listed)
        cases = cases_of(images, self._case_tables(kind))
        if self.metadata and (absent := self._absent_from_metadata([id_ for id_ in images if id_ not in cases])):
            fault = (
                f"{self.metadata.path}: gives no case for {len(absent)} of {len(images)} images: {some_of(absent, 3)}."
            )
            require(
                len(absent) < len(images) or "cases" not in self.named, f"{fault} Its ids must be the images' names."
            )
            warn_once(f"{fault} In scores, each counts as a case of its own.")
        return cases

    def _absent_from_metadata(self, ids: Sequence[str]) -> list[str]:
        if not (ids and self._metadata and self._metadata.positions.keys() & {"case", "patient"}):
            return []
        listed = renamed_to(ids, listed_in(self._metadata))
        return [id_ for id_ in ids if id_ not in listed]

    def _manual_concepts(self) -> dict[str, tuple[str, ...]]:
        manual: dict[str, tuple[str, ...]] = {}
        for split, (path, *_) in self.label_files("concepts").items():
            beside = self.root / f"{split}_concepts.csv" if self.root and path in self.index.parquet_files else path
            manual |= read_concepts(file) if (file := layout.manual_file_beside(beside)) else {}
        return manual
