"""What goes into a W&B run. No failure of W&B's ends the command."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from pytorch_lightning import Trainer
from pytorch_lightning.loggers import WandbLogger

from medanno.callbacks.results import ResultsCallback
from medanno.distributed import collectives
from medanno.errors import first_line
from medanno.formats.images.pictures import ImageSource, open_image
from medanno.progress import warn_once
from medanno.report.attention import draw_attention

THUMBNAIL, NEIGHBOURS = 256, 3


@contextmanager
def suppress_wandb_errors(
    what: str, remedy: str = "The command goes on, and its own files are complete."
) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # The client, its service process and the network each raise their own kinds.
        warn_once(f"W&B failed to {what} ({first_line(error)}). {remedy}")


class WandbLog(WandbLogger):
    """A W&B logger whose failures never end a run.

    `run` is None on every rank but the first. `run_id` is known to all.
    """

    def __init__(self, run: Any, run_id: str, folder: Path) -> None:
        super().__init__(experiment=run, save_dir=folder, id=run_id)
        self.run, self.run_id = run, run_id

    def log_metrics(self, metrics: Mapping[str, float], step: int | None = None) -> None:
        with suppress_wandb_errors("log"):
            super().log_metrics(metrics, step)

    def log_hyperparams(self, params: Any) -> None:
        with suppress_wandb_errors("log"):
            super().log_hyperparams(params)

    def log_checkpoint(self, path: Path) -> None:
        if self.run:
            with suppress_wandb_errors("store the checkpoint"):
                self.run.log_artifact(path, f"model-{self.run_id}", "model")

    def use_checkpoint(self, reference: str) -> None:
        """Links the run to the artifact that it reads."""
        if self.run and not self.run.offline:
            with suppress_wandb_errors("link the artifact"):
                self.run.use_artifact(reference)


class PredictionTable(ResultsCallback):
    """Logs a table of `rows` samples, evenly spread over the ids, to each of the Trainer's W&B loggers.

    In `fit`, it logs a generator's sample captions after each validation.
    """

    def __init__(self, rows: int = 100) -> None:
        self.rows = rows

    def on_results(self, trainer: Trainer, module: Any) -> None:
        self._data = getattr(module.source, "data", None)
        for logger in trainer.loggers:
            if isinstance(logger, WandbLogger):
                collectives.on_rank_zero(partial(self._log_table, module, logger))

    def on_validation_end(self, trainer: Trainer, module: Any) -> None:
        super().on_validation_end(trainer, module)
        rows = getattr(module, "sample_captions", [])[: self.rows] if trainer.state.fn == "fit" else []
        for logger in trainer.loggers if rows else ():
            if isinstance(logger, WandbLogger):
                with suppress_wandb_errors("log the sample captions"):
                    logger.log_text("valid_captions", ["id", "caption", "gold"], list(map(list, rows)))

    def _log_table(self, module: Any, logger: WandbLogger) -> None:
        import wandb

        count = min(self.rows, len(module.outcomes))
        chosen = [module.outcomes[row * len(module.outcomes) // count] for row in range(count)]
        with suppress_wandb_errors("log the table of predictions"):
            make_row = _question_row if module.task == "forms" else self._image_row
            rows = [make_row(outcome.sample, outcome.prediction, module) for outcome in chosen]
            columns = list(dict.fromkeys(column for row in rows for column in row))
            table = wandb.Table(columns, [[row.get(column) for column in columns] for row in rows])
            logger.experiment.log({f"{module.split_name}_predictions": table})

    def _image_row(self, sample: Any, prediction: Any, module: Any) -> dict[str, Any]:
        import wandb

        def text(label: Any) -> str | None:
            if label is None or isinstance(label, str):
                return label
            return "; ".join(module.concept_names.get(concept, concept) for concept in label)

        row = {"id": sample.id, "image": _thumbnail(sample.image)}
        row |= {"gold": text(sample.label(module.task)), "prediction": text(prediction.label) or prediction.note}
        for place, neighbour in enumerate(prediction.neighbours[:NEIGHBOURS], 1):
            row[f"neighbour {place}"] = f"{neighbour.id} ({neighbour.similarity:.3f})"
            row[f"neighbour {place} image"] = _thumbnail(self._data and self._data.folder.index.find(neighbour.id))
        if getattr(prediction, "attention", None) and sample.image:
            row["attention"] = wandb.Image(draw_attention(sample.image, prediction.attention))
        return row


def _question_row(question: Any, prediction: Any, module: Any) -> dict[str, Any]:
    return {
        "id": question.id,
        "question": question.text,
        "gold": "; ".join(question.gold or ()),
        "prediction": "; ".join(prediction.concepts),
        "names": "; ".join(annotation.name for annotation in prediction.annotations),
    }


def _thumbnail(source: ImageSource | None) -> Any:
    """Drawn anew, so that no metadata of the file goes with it."""
    import wandb

    if source is None:
        return None
    picture = open_image(source).copy()
    picture.thumbnail((THUMBNAIL, THUMBNAIL))
    picture.info.clear()
    return wandb.Image(picture)
