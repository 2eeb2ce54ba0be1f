"""The steps of `validate`, `test` and `predict`, which count each sample once on any number of ranks."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from pytorch_lightning import LightningModule
from torch import Tensor

from medanno.batches import Batch, NoTensors, Split
from medanno.distributed import collectives
from medanno.precision import full_precision


class Outcome(NamedTuple):
    """A sample, its prediction and the baseline's."""

    sample: Any
    prediction: Any
    baseline: Any


class Scoring(LightningModule):
    """A module that predicts batches and scores the outcomes. `System` gives it its data.

    After a run, `outcomes` has each id once, and `metrics` the scores. With several loaders, each has its own scores,
    under Lightning's suffix `/dataloader_idx_N`.
    """

    def __init__(self) -> None:
        super().__init__()
        self.source: Any = None  # The running Trainer's data.
        self.baseline: Any = None
        self.is_training = False  # From the start of `fit` until it is built.
        self.split_name = "test"
        self.outcomes: list[Outcome] = []
        self.metrics: dict[str, float] = {}
        self.start_counting()

    def predict_batch(self, batch: Batch[Any]) -> list[Any]:
        """A typed prediction for each sample."""
        raise NotImplementedError

    def score(self, outcomes: Sequence[Outcome]) -> dict[str, float]:
        """The metrics. Empty if the samples have no gold."""
        raise NotImplementedError

    def tables(self) -> dict[str, list[dict[str, Any]]]:
        """Further tables about the last evaluation, by file name."""
        return {}

    @torch.compiler.disable
    def batch_of(self, batch: Any, batch_index: int, dataloader_idx: int = 0) -> Batch[Any]:
        """The module's own kind of batch, for what any loader has handed to a step."""
        return self.source.batch_of(batch, batch_index, dataloader_idx) if self.source else batch

    @torch.no_grad()
    def predictions(self, batch: Batch[Any]) -> list[Any]:
        with full_precision(self.device):  # Thresholds were tuned in float32.
            return self.predict_batch(batch)

    def answers(self, batch: Batch[Any]) -> list[Any]:
        """The predictions as the user gets them, where some may be withheld. An ensemble asks for `predictions`."""
        return self.predictions(batch)

    def predict_split(self, split: Split[Any]) -> list[Any]:
        return [prediction for batch in split.batches() for prediction in self.predictions(batch.to(self.device))]

    def start_counting(self) -> None:
        self._records: dict[tuple[int, str], Any] = {}
        self._outcomes: dict[tuple[int, str], Outcome] = {}

    def log_training(self, name: str, value: Any, batch: Batch[Any]) -> None:
        self.log(name, value, on_step=False, on_epoch=True, sync_dist=True, batch_size=len(batch.samples))
        if name == "train_loss":  # Rank 0's batch, so that no step waits for the others.
            self.log("train_loss_step", value, on_step=True, on_epoch=False, batch_size=len(batch.samples))

    @torch.compiler.disable
    def record_validation(self, batch: Batch[Any], **values: Tensor) -> None:
        """Keeps a row of each tensor for each sample, until `validation_means`."""
        on_cpu = {name: value.detach().double().cpu().numpy() for name, value in values.items()}
        for row, key in enumerate(batch.keys):
            self._records[key] = {name: value[row] for name, value in on_cpu.items()}

    def validation_means(self) -> dict[str, Tensor]:
        """Means in which each sample counts once, however the sampler padded."""
        records, self._records = list(collectives.gather_by_id(self._records).values()), {}
        return {name: torch.tensor(sum(record[name] for record in records) / len(records)) for name in records[0]}

    @torch.compiler.disable
    def keep_outcomes(self, batch: Batch[Any]) -> list[Any]:
        """Predicts beside the baseline, and returns its own predictions."""
        predictions = self.answers(batch)
        baselines = self.baseline.predictions(batch) if self.baseline else [None] * len(batch.samples)
        self._outcomes.update(zip(batch.keys, map(Outcome, batch.samples, predictions, baselines), strict=True))
        return predictions

    def log_scores(self) -> None:
        by_loader, self.metrics = self._gather_outcomes(), {}
        for loader, outcomes in by_loader.items():
            suffix = f"/dataloader_idx_{loader}" * (len(by_loader) > 1)
            self.metrics |= {name + suffix: value for name, value in self.score(outcomes).items()}
        self.metrics |= self.source.counts()
        logged = {f"{self.split_name}_{name}": value for name, value in self.metrics.items()}
        self.log_dict(logged, sync_dist=True, add_dataloader_idx=False)

    def _gather_outcomes(self) -> dict[int, list[Outcome]]:
        gathered, self._outcomes = collectives.gather_by_id(self._outcomes), {}
        self.outcomes, by_loader = list(gathered.values()), defaultdict(list)
        for (loader, _), outcome in gathered.items():
            by_loader[loader].append(outcome)
        return by_loader

    def validation_step(self, batch: Any, batch_index: int, dataloader_idx: int = 0) -> None:
        """A system that trains computes its loss here."""

    def on_validation_batch_end(self, outputs: Any, batch: Any, batch_idx: int, dataloader_idx: int = 0) -> None:
        if not self.is_training:
            self.keep_outcomes(self.batch_of(batch, batch_idx, dataloader_idx))

    def on_validation_epoch_end(self) -> None:
        """Outside `fit`, the split is scored as a test split is."""
        if not self.is_training:
            self.log_scores()

    def test_step(self, batch: Any, batch_index: int, dataloader_idx: int = 0) -> None:
        self.keep_outcomes(self.batch_of(batch, batch_index, dataloader_idx))

    def on_test_epoch_end(self) -> None:
        self.log_scores()

    @torch.compiler.disable
    def predict_step(self, batch: Any, batch_index: int = 0, dataloader_idx: int = 0) -> list[Any]:
        """The batch's predictions, less the repeats that pad this rank's shard."""
        batch = self.batch_of(batch, batch_index, dataloader_idx)
        predictions = self.answers(batch)
        if self.source:
            outcomes = (Outcome(*pair, None) for pair in zip(batch.samples, predictions, strict=True))
            self._outcomes.update(zip(batch.keys, outcomes, strict=True))
        return NoTensors(predictions[: len(predictions) - batch.padding])

    def on_predict_epoch_end(self) -> None:
        self._gather_outcomes()
        self.metrics = {}
