"""The one DataModule for concepts, captions and SupCon."""

import hashlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, fields, replace
from functools import partial
from pathlib import Path
from typing import Any, Literal

import torch
from torch.utils.data import DataLoader

from medanno import migrations
from medanno.arguments import PYTHON_ONLY
from medanno.batches import FITTING_SPLITS, Batch, vocabulary_of
from medanno.cache.memos import memoised
from medanno.datamodules.base import Batching, Data, reads_text
from medanno.datamodules.loaders import balanced_sampler, worker_count
from medanno.datamodules.pixels import PixelDataset, as_tensor, fixed_draw
from medanno.distributed import collectives
from medanno.errors import InputError, require, some_of
from medanno.formats.images.arrays import image_source
from medanno.formats.images.checks import Checked, check_images, content_digests, require_files, require_sound
from medanno.formats.images.folder import ImageFolder, ImageSample
from medanno.formats.images.ids import file_id
from medanno.formats.images.index import ImageIndex
from medanno.formats.images.label_table import KINDS, LabelColumns, Uncertain, has_any_column
from medanno.formats.images.layout import SPLITS
from medanno.formats.images.pictures import image_digest, open_image
from medanno.lists import as_list
from medanno.progress import note, progress, warn_once
from medanno.splits import Cuts, in_cases_of, merged

PAPER_FRACTIONS = {"concepts": [0.8, 0.1, 0.1], "captions": [0.6, 0.2, 0.2]}
PAPER_HOLDOUT = 0.15
COLUMN_SETTINGS = ("id_column", "label_column", "split_column", "case_column")
TABLE_SETTINGS = (*COLUMN_SETTINGS, "uncertain", "label_separator", "case_rules")
"""How the tables are read. A checkpoint remembers these."""
CUT_SETTINGS = tuple(setting.name for setting in fields(Cuts))
MANY_IMAGES = 200
LABEL_FILES = tuple(f"{split}_{kind}" for kind in KINDS for split in SPLITS)


@dataclass(eq=False, repr=False)
class ImageData(Data):
    """Images with concepts or captions.

    Alone, or under a module that is not ours, a batch is a dict with `image`, `label` or `caption`, `id` and `case`.
    """

    root: str | None = None
    """A folder with {train,valid,test}_{concepts,captions}.csv, and the images anywhere below it."""
    images: str | None = None
    """The folder of the images, if they are not below the root."""
    train_concepts: str | None = None
    """A label file with another name or place; likewise the next five."""
    valid_concepts: str | None = None
    test_concepts: str | None = None
    train_captions: str | None = None
    valid_captions: str | None = None
    test_captions: str | None = None
    cases: str | None = None
    """A table with the columns ID and Case (or Patient). By default, metadata.csv in the root."""
    concept_names: str | None = None
    """A table with the columns CUI and Name. By default, cui_mapping.csv in the root."""
    resplit: bool = False
    """Merge the labelled splits and split them again by case, as the paper does."""
    fractions: list[float] | None = None
    """Train, valid and test shares for resplit. The paper's: 0.8, 0.1, 0.1; for captions 0.6, 0.2, 0.2."""
    folds: int | None = None
    """Cut the training split into this many folds, by case."""
    fold: int = 0
    """The fold, from 0, that takes the place of the validation split."""
    final: bool = False
    """Train on all labelled images, less the holdout. --final sets this."""
    holdout: float | None = None
    """The share held out for tuning with final, or where no validation split is given: 0.15 if anything is tuned."""
    split_seed: int = 0
    """The seed of resplit, folds and holdout."""
    batch_size: int = 64
    """Images in a batch, for each process."""
    num_workers: int | None = None
    """Processes that read images, for each process. By default none on a CPU, and up to 8 beside a GPU."""
    _: KW_ONLY
    labels: str | None = None
    """One table for all splits, in place of a file for each. Without a column of splits, it is all for training."""
    id_column: str | None = None
    """The column with an image's id or path; or with its study, if metadata.csv has that column too."""
    label_column: list[str] | str | None = None
    """The column with the concepts or the caption; or a list, with a column for each concept.

    Once a column is named, an image's rows are joined."""
    split_column: str | None = None
    """The column that says train, valid or test. By default one called Split; an empty name means none."""
    case_column: str | None = None
    """The column with the patient. By default one such as Patient ID; an empty name ignores the label table's."""
    uncertain: Uncertain | None = None
    """What -1 in a concept's column means: absent; present; ignore, to leave the cell out of the loss and the scores;
    or drop, to leave the image out."""
    label_separator: str | None = None
    """A character, such as a comma, that separates a cell's concepts as ; and | do. With ; no other does."""
    case_rules: Literal[1, 2] = 2
    """1 finds the cases as release 0.2 did, to resume its runs. Its checkpoints set this themselves."""
    skip_missing: bool = False
    """Go on without the labelled images whose files are missing."""
    terminology: str | None = None
    """The names that the caption score concept_f1 looks for. By default those of cui_mapping.csv."""
    sampler: Literal["balanced"] | Callable[..., Any] | None = None
    """balanced draws training images with rare concepts more often. In Python, also a function from the list of
    training samples to a Sampler."""
    outer_folds: int | None = None
    """Cut the training split into this many folds, by case and with each concept spread. `train --folds` sets this."""
    outer_fold: int = 0
    """The one of them, from 0, that becomes the split held_out, and takes no part in training or tuning."""
    train_transform: Callable[..., Any] | None = field(default=None, metadata=PYTHON_ONLY)
    """From a training image, in PIL's RGB, to an image, an array or a tensor. Floats reach the encoder as they are."""
    eval_transform: Callable[..., Any] | None = field(default=None, metadata=PYTHON_ONLY)
    """The same for all other images; and for training, if there is no `train_transform`."""

    source_settings = ("root", "images", *LABEL_FILES, "cases", "concept_names", "labels", "terminology")
    reading_settings = (
        "encoding",
        "id_column",
        "label_column",
        "split_column",
        "uncertain",
        "label_separator",
        "skip_missing",
    )
    split_settings = (*CUT_SETTINGS, "fast", "case_column", "case_rules")

    def __post_init__(self) -> None:
        super().__post_init__()
        require(self.batch_size > 0, "--data.batch_size must be at least 1.")
        require((self.num_workers or 0) >= 0, "--data.num_workers must not be negative.")
        self._cuts()  # Refuses wrong ones at once.
        self.reuses_transform: bool | None = None  # A system decides. Else floats make it so.
        self._folder: tuple[Any, Any] = None, None
        _ = self.folder  # Refuses a wrong root at once.
        self._missing: dict[str, int] = {}
        self.task = "concepts"
        self._given: dict[str, list[ImageSample]] = {}
        self._checked: dict[Any, Checked] = {}

    @property
    def folder(self) -> ImageFolder:
        """For the settings as they are now."""
        paths = {name: Path(path).expanduser() for name in self.source_settings if (path := getattr(self, name))}
        columns = LabelColumns(**{name: getattr(self, name) for name in TABLE_SETTINGS})
        if (wanted := (dict(paths), columns, self.skip_missing)) != self._folder[0]:
            self._folder, self._has_sound_cases = (wanted, ImageFolder(paths.pop("root", None), paths, columns)), False
            self._folder[1].skips_missing = self.skip_missing
        return self._folder[1]

    @property
    def evaluation_transform(self) -> Callable[..., Any] | None:
        """`eval_transform`; or a fixed draw of `train_transform`, if that gives floats of its own kind."""
        if self.eval_transform or not self.train_transform:
            return self.eval_transform
        if not (
            self.training_example().is_floating_point() if self.reuses_transform is None else self.reuses_transform
        ):
            return None
        warn_once(
            "train_transform makes its own floats, so it evaluates too. Add an eval_transform without augmentation."
        )
        return partial(fixed_draw, self.train_transform)

    def training_example(self) -> torch.Tensor:
        """What `train_transform` makes of one image."""
        image = next(sample.image for split in self.given_splits().values() for sample in split if sample.image)
        return as_tensor(fixed_draw(self.train_transform or as_tensor, open_image(image)))

    @property
    def vocabulary(self) -> list[str]:
        """The concepts of the training split, in the order of a batch's `label`."""
        given = self.given_splits()
        samples = self._choose(FITTING_SPLITS)["train"] if "train" in given else merged(*given.values())
        return vocabulary_of([concept for sample in samples for concept in sample.concepts or ()])

    def given_splits(self) -> dict[str, list[ImageSample]]:
        """As the label files have them, before any cut."""
        self.read_labels()
        return self._given

    def disconnect(self) -> None:
        super().disconnect()
        self.reuses_transform = None
        if not self.keeps_samples:
            self._checked, self._folder = {}, (None, None)

    def default_task(self) -> str:
        return "concepts" if self.folder.label_files("concepts") else "captions"

    def implied_settings(self, task: str, tunes: bool) -> dict[str, Any]:
        require(self.resplit or not self.fractions, "--data.fractions takes effect only with --data.resplit true.")
        return {
            "fractions": self.fractions or (PAPER_FRACTIONS[task] if self.resplit else None),
            "holdout": PAPER_HOLDOUT if self.holdout is None and tunes and not self.folds else self.holdout,
        }

    @classmethod
    def reused_settings(cls, stored: Mapping[str, Any], given: Mapping[str, Any]) -> dict[str, Any]:
        """A label file that the user names is scored as it is, unless it comes with a training file to split."""
        named = {name.partition("_")[0] for name in LABEL_FILES if given.get(name)}
        if named and "train" not in named:
            files = [Path(given[name]).expanduser() for name in LABEL_FILES if given.get(name)]
            reused = {name: stored[name] for name in ("fast", *TABLE_SETTINGS) if name in stored}
            # Someone else's file may have the usual headings.
            absent = [n for n in COLUMN_SETTINGS if reused.get(n) and not has_any_column(files, as_list(reused[n]))]
            return {name: value for name, value in reused.items() if name not in absent}
        if columns := [name for name in COLUMN_SETTINGS if stored.get(name) and name not in given]:
            flags = " ".join(f"--data.{name} {stored[name]!r}" for name in columns)
            if given.get("root") or given.get("labels") or named:
                note(f"The tables are read as for this checkpoint, with {flags}. For the usual column, give null.")
        if str(given.get("resplit")).lower() == "false":
            stored = {**stored, "fractions": None}
        recut = [name for name in ("resplit", "folds", "holdout") if stored.get(name) and name not in given]
        if recut and (given.get("root") or named):
            flags = " ".join(f"--data.{name} {'false' if name == 'resplit' else 'null'}" for name in recut)
            note(f"Any training split is cut as it was for this checkpoint. To use the splits as given, add {flags}.")
        return migrations.split_settings_to_recut(stored) if recut else dict(stored)

    def used_split_settings(self) -> dict[str, Any]:
        held_out = self.final or not (self.resplit or "valid" in self._given)
        table = {name: getattr(self, name) for name in TABLE_SETTINGS}
        return super().used_split_settings() | table | ({} if held_out else {"holdout": None})

    def read(self, task: str, with_other_labels: bool = False) -> None:
        self.task = self.folder.kind = task
        self._given, self._has_sound_cases = self.folder.read(task, with_other_labels), False
        require(bool(self.folder.image_places), "No data is named. Add --data.root FOLDER.")
        require(
            bool(self._given),
            f"{self.folder.root or 'The data'}: has no train_{task}.csv, valid_{task}.csv or test_{task}.csv. "
            f"Add one, or name a label file with --data.labels FILE, or a flag such as --data.test_{task} FILE.",
        )

    @reads_text
    def read_inputs(self, paths: Sequence[Path]) -> list[str]:
        self.failures = []
        faults = self.failures if self.skips_unreadable else None
        for path in paths:
            is_litter = len(paths) > 1 and path.name.startswith("._")
            known, own = len(self.failures), ImageIndex([path], faults)
            own.warn_of_unread()
            require(
                is_litter or bool(own.ids) or len(self.failures) > known, f"{path}: holds no image. Check the path."
            )
        index = own if len(paths) == 1 else ImageIndex(paths, None if faults is None else [])
        require(bool(index.ids), "\n".join(self.failures) or f"{some_of(paths)}: holds no image. Check the path.")
        self._inputs = [ImageSample(id_, index.find(id_)) for id_ in index.ids]
        self._has_inputs.pop("predict", None)
        return index.ids

    def checked_inputs(self) -> list[ImageSample]:
        return self._with_digests({"predict": self._inputs})["predict"]

    def samples_from(self, inputs: Sequence[Any]) -> list[ImageSample]:
        sources = [image_source(item.numpy(force=True) if isinstance(item, torch.Tensor) else item) for item in inputs]
        ids = [file_id(source) if isinstance(source, Path) else str(place) for place, source in enumerate(sources)]
        return [ImageSample(id_, source, digest=image_digest(source)) for id_, source in zip(ids, sources, strict=True)]

    def split_named(self, name: str | None, is_fitted: bool) -> str:
        self.read_labels()
        if name is None and is_fitted and len(self._given) == 1 and not ("train" in self._given and self.resplit):
            return next(iter(self._given))
        return "valid" if name == "dev" else name or "test"

    def select(self, splits: Sequence[str], needs_inputs: bool) -> dict[str, list[ImageSample]]:
        chosen = self._choose(splits)
        if needs_inputs or self.folder.index.ids:
            with collectives.barrier():
                require_files([sample for split in chosen.values() for sample in split], self.folder.image_places)
        if needs_inputs:
            chosen = self._with_digests(chosen)
        tested = sum(sample.label(self.task) is not None for sample in self._given.get("test", []))
        if self.final and tested and "train" in chosen:
            warn_once(f"--final fits on the {tested} labelled test images too, so no score on them is honest.")
        for name in ("valid", "test") if "train" in chosen and not (self.final or self.outer_folds) else ():
            if shared := in_cases_of(chosen.get(name, []), chosen["train"]):
                warn_once(
                    f"{len(shared)} of {len(chosen[name])} {name} images share a case with train, which flatters "
                    "their scores. --data.resplit true keeps each case in one split."
                )
        return chosen

    def _with_digests(self, splits: dict[str, list[ImageSample]]) -> dict[str, list[ImageSample]]:
        checked = self._checked
        new = list(dict.fromkeys(s.image for split in splits.values() for s in split if s.image not in checked))
        checked |= zip(new, _checked(new), strict=True)
        if self.skips_unreadable and (readable := [s for s in splits.get("predict", []) if checked[s.image].digest]):
            faults = (checked[sample.image].fault for sample in splits["predict"])
            self.failures = list(dict.fromkeys([*self.failures, *filter(None, faults)]))
            self._inputs = splits["predict"] = readable
        with collectives.barrier():
            require_sound([checked[sample.image] for split in splits.values() for sample in split])
        return {name: [replace(s, digest=checked[s.image].digest) for s in split] for name, split in splits.items()}

    def signature(self, splits: Sequence[str], describe: Callable[[list[Any]], list[Any]] = content_digests) -> str:
        samples = [(name, sample) for name, split in self._choose(splits).items() for sample in split]
        images = describe([sample.image for _, sample in samples])
        facts = [(name, s.id, s.case, s.concepts, s.caption, i) for (name, s), i in zip(samples, images, strict=True)]
        references = [sample.references for _, sample in samples if sample.references]
        uncertain = [(sample.id, sample.uncertain) for _, sample in samples if sample.uncertain]
        return hashlib.sha256(repr(facts + references + uncertain).encode()).hexdigest()

    @reads_text
    def names_of_concepts(self) -> dict[str, str]:
        return self.folder.concept_names() if any(sample.concepts for sample in self.splits["train"]) else {}

    @reads_text
    def column_values(self, column: str, samples: Sequence[ImageSample]) -> dict[str, str]:
        images = {(*sample.pooled, sample.id)[0]: sample.id for sample in samples}  # A pool has its first image's.
        return {images[id_]: v for id_, v in self.folder.column_values(column, list(images)).items() if id_ in images}

    def counts(self, split: str) -> dict[str, float]:
        if not self.skip_missing:
            return {}
        listed = sum(sample.image is None for samples in self._given.values() for sample in samples)
        return {"missing_images": self._missing.get(split, 0), "missing_images_in_all_splits": listed}

    def case_overlap(self, split: str, trained_on: Sequence[str]) -> dict[str, float]:
        samples = [sample for sample in self.splits[split] if sample.label(self.task) is not None]
        cases, ids = {sample.case for sample in samples} - {""}, {sample.id for sample in samples}
        if not (cases and trained_on and "train" in self._given) or self.case_rules == 1:  # Those miss patients.
            return {}
        # By their content, since this may be someone else's training split.
        others = [s for held in self._given.values() for s in held if s.case in cases and s.id not in ids]
        digests, seen = content_digests([sample.image for sample in others]), set(trained_on)
        shared = {sample.case for sample, digest in zip(others, digests, strict=True) if digest in seen}
        return {"case_overlap": sum(sample.case in shared for sample in samples) / len(samples)}

    def loader_options(self, samples: list[Any], batching: Batching | None, is_training: bool) -> dict[str, Any]:
        device = self.trainer.strategy.root_device if self.trainer else torch.device("cpu")
        options: dict[str, Any] = {"num_workers": self.workers(device), "pin_memory": device.type == "cuda"}
        if batching and batching.collate_fn:
            options["num_workers"] *= batching.reads_pixels
            return super().loader_options(samples, batching, is_training) | options
        transform = (self.train_transform if is_training else None) or self.evaluation_transform
        dataset = PixelDataset(samples, transform, None if batching else self.vocabulary if self._given else [])
        return {"dataset": dataset, "collate_fn": dataset.collate, **options}

    def pixel_loader(self, samples: list[ImageSample]) -> DataLoader[Any]:
        """Those samples, through `evaluation_transform`."""
        return DataLoader(batch_size=self.batch_size, **self.loader_options(samples, Batching(None), False))

    def own_sampler(self, dataset: Any) -> Any:
        if self.sampler is None:
            return None
        samples = self.splits["train"]
        require(
            getattr(dataset, "samples", dataset) is samples,
            "--data.sampler draws images, and this system trains on blocks of text. Add --model.packing false.",
        )
        return balanced_sampler(samples) if self.sampler == "balanced" else self.sampler(samples)

    def predict_dataloader(self) -> DataLoader[Any]:
        if not self._inputs and self.folder.image_places and not any(map(self.folder.label_files, KINDS)):
            self.read_inputs(self.folder.image_places)
        return super().predict_dataloader()

    def transfer_batch_to_device(self, batch: Any, device: torch.device, dataloader_idx: int) -> Any:
        """Lightning would wait for the copy of anything but a bare tensor."""
        if isinstance(batch, Batch):
            return batch.to(device, non_blocking=device.type == "cuda")
        return super().transfer_batch_to_device(batch, device, dataloader_idx)

    def workers(self, device: torch.device) -> int:
        """How many processes read images for that device."""
        if self.num_workers is not None:
            return self.num_workers
        return min(8, worker_count(self.trainer.num_devices if self.trainer else None)) if device.type == "cuda" else 0

    def _choose(self, names: Sequence[str]) -> dict[str, list[ImageSample]]:
        splits = dict(self._given)
        if "train" in splits and (self.resplit or list(names) != ["train"] or len(splits) > 1):
            splits = self._cuts(**self.implied).apply(splits, self.task, self._check_cases)
        splits["predict"] = self._inputs
        if "test" in names and "test" not in splits:
            splits["test"] = self.folder.unlisted(sample for split in self._given.values() for sample in split)
        for name in names if self.skip_missing else ():
            splits[name] = self._without_missing(name, splits.get(name, []))
        for name in names:
            # A model that tunes nothing may be built without a validation split.
            if not splits.get(name) and not (name == "valid" and "train" in names and splits.get("train")):
                raise self._no_labels(name)
        return {name: splits.get(name, []) for name in names}

    def _without_missing(self, name: str, samples: list[ImageSample]) -> list[ImageSample]:
        """Only after the splits are cut, so that they stay the same when more images arrive."""
        found = [sample for sample in samples if sample.image is not None]
        if not found:
            require_files(samples, self.folder.image_places)
        if missing := len(samples) - len(found):
            warn_once(f"{missing} of {len(samples)} {name} images are missing, and are left out.")
        self._missing[name] = missing
        return found

    def _cuts(self, **implied: Any) -> Cuts:
        return Cuts(**{name: getattr(self, name) for name in CUT_SETTINGS} | implied)

    def _check_cases(self, samples: list[ImageSample]) -> None:
        if not self._has_sound_cases:
            self.folder.require_cases(samples)
            self._has_sound_cases = True

    def _no_labels(self, split: str) -> InputError:
        others = f", or choose a split that is there: --split {' or '.join(self._given)}" if self._given else ""
        return InputError(
            f"{self.folder.root or 'The data'}: has no {split}_{self.task}.csv. "
            f"Add it, or name the file with --data.{split}_{self.task} FILE{others if split != 'train' else ''}."
        )


def _checked(sources: Sequence[Any]) -> list[Checked]:
    """Each rank reads and decodes its shard. One that has passed before, with the same content, is only read."""
    rows = collectives.shard(range(len(sources)))
    images = [sources[row] for row in rows]
    digests, results = content_digests(images) if len(images) >= MANY_IMAGES else None, list[Checked]()

    def passes() -> bool:
        results[:] = progress(check_images(images), "Checking images", "image", len(rows))
        return not any(result.fault for result in results)

    if not memoised("sound-images", digests, passes) and not results:
        passes()  # For its messages.
    mine = dict(zip(rows, results or map(Checked, digests or ()), strict=True))
    checked = {row: result for share in collectives.gather(mine) for row, result in share.items()}
    return [checked[row] for row in range(len(sources))]
