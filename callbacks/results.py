"""The base of the callbacks that take a whole split's predictions."""

from typing import Any

from pytorch_lightning import Callback, Trainer

from medanno.errors import require


class ResultsCallback(Callback):
    """Every rank calls `on_results` after `validate`, `test` and `predict`. `module.outcomes` then has each id once."""

    needs_files = False
    """It reads the images' files or the data's tables, which a user's own loaders do not give."""

    def setup(self, trainer: Trainer, module: Any, stage: str) -> None:
        require(
            stage == "fit" or not self.needs_files or hasattr(module.source, "data"),
            f"{type(self).__name__} needs ImageData, which knows each image's file. Use that, or leave it out.",
        )

    def on_results(self, trainer: Trainer, module: Any) -> None:
        raise NotImplementedError

    def on_validation_end(self, trainer: Trainer, module: Any) -> None:
        if trainer.state.fn == "validate":
            self._finish(trainer, module)

    def on_test_end(self, trainer: Trainer, module: Any) -> None:
        self._finish(trainer, module)

    def on_predict_end(self, trainer: Trainer, module: Any) -> None:
        self._finish(trainer, module)

    def _finish(self, trainer: Trainer, module: Any) -> None:
        require(
            not any("/dataloader_idx_" in name for name in module.metrics)
            and len({outcome.sample.id for outcome in module.outcomes}) == len(module.outcomes),
            f"{type(self).__name__} writes the results of one loader, and this run has several. Run each by itself.",
        )
        self.on_results(trainer, module)
