"""Systems whose product is an encoder."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from medanno.batches import Batch
from medanno.models.base import System
from medanno.models.scoring import Outcome


@dataclass(eq=False, repr=False)
class EncoderSystem(System):
    """A system whose product is an encoder.

    Under a Trainer, it predicts and is scored through a probe: a retrieval system on its encoder, never saved.
    """

    trains = True
    predicts = False

    def create_probe(self) -> System:
        raise NotImplementedError

    def finish(self, source: Any, tunes: bool = False) -> None:
        is_evaluated = not self.is_training
        super().finish(source, tunes)
        if not is_evaluated:
            return
        probe = self.create_probe()
        probe.encoders, probe.has_pretrained = self.encoders, True
        probe.has_own_transform = self.has_own_transform
        probe.finish(source)
        self._probes = [probe]  # A list keeps it out of the `state_dict`.
        self.baseline = self.baseline or probe.baseline

    def predict_batch(self, batch: Batch[Any]) -> list[Any]:
        return self._probes[0].predict_batch(batch)

    def score(self, outcomes: Sequence[Outcome]) -> dict[str, float]:
        return self._probes[0].score(outcomes)
