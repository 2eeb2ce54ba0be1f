"""The number of processes does not change a result."""

import pytest
import torch

from medanno.demo.images import draw_data_set
from tests.support import first_gradients, metrics_in, on_ranks, rows_of, save_smooth_encoder

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def uneven(tmp_path_factory):
    """Splits that neither two nor three ranks divide."""
    root = tmp_path_factory.mktemp("uneven") / "data"
    draw_data_set(root, {"train": 40, "valid": 13, "test": 13})
    for split, size in {"train": 37, "valid": 13, "test": 11}.items():
        for path in root.glob(f"{split}_*.csv"):
            path.write_text("".join(path.read_text().splitlines(keepends=True)[: size + 1]))
    return root


def test_one_two_and_three_processes_evaluate_alike(uneven, encoder, tagger, tmp_path):
    sources = {
        "tagger": f"--ckpt {tagger}/model.ckpt",
        "knn": f"--config concepts/knn --model.encoder {encoder}",
        "best": f"--config concepts/best --model.encoder {encoder}",
    }
    for ranks in (1, 2, 3):
        flags = f"--data.root {uneven} --data.batch_size 3 --out {tmp_path}/{ranks}"
        lines = [f"evaluate {source} {flags}/{name}" for name, source in sources.items()]
        lines.append(f"predict --ckpt {tagger} {uneven}/images/train000a.jpg --out {tmp_path}/{ranks}/one.csv")
        on_ranks(ranks, lines, MEDANNO_CACHE=tmp_path / f"cache{ranks}")
    for name in sources:
        one = tmp_path / "1" / name
        assert len(rows_of(one / "predictions.csv")) == 11
        for more in (tmp_path / "2" / name, tmp_path / "3" / name):
            assert rows_of(more / "predictions.csv") == rows_of(one / "predictions.csv")
            assert metrics_in(more) == pytest.approx(metrics_in(one), abs=1e-5)
    assert len(rows_of(tmp_path / "1/one.csv")) == 1
    assert len({(tmp_path / ranks / "one.csv").read_text() for ranks in "123"}) == 1


def test_two_processes_have_the_gradients_of_one(cli, uneven, encoder, tmp_path):
    """BatchNorm's statistics must agree too."""
    encoder = save_smooth_encoder(encoder, tmp_path / "smooth")
    recipes = ("supcon", "finetune", "tagger")
    flags = f"--model.encoder {encoder} --data.root {uneven} --trainer.max_steps 1"
    on_ranks(2, [f"train --config concepts/{r} {flags} --data.batch_size 4 --out {tmp_path}/two/{r}" for r in recipes])
    for recipe in recipes:
        cli(f"train --config concepts/{recipe} {flags} --data.batch_size 8 --out {tmp_path}/one/{recipe}")
        one, two = (torch.load(tmp_path / run / recipe / "last.ckpt") for run in ("one", "two"))
        gradients = [first_gradients(tmp_path / run / recipe) for run in ("one", "two")]
        assert (gradients[0] - gradients[1]).norm() < 1e-4 * gradients[0].norm()
        statistics = [
            {name: value for name, value in run["state_dict"].items() if "running" in name} for run in (one, two)
        ]
        assert bool(statistics[0]) == (recipe != "tagger")  # Its encoder is frozen.
        torch.testing.assert_close(*statistics, rtol=1e-4, atol=1e-5)


def test_two_processes_accumulate_and_mix_precision(cli, uneven, encoder, tmp_path):
    encoder = save_smooth_encoder(encoder, tmp_path / "smooth")
    flags = f"--model.encoder {encoder} --data.root {uneven} --trainer.max_steps 1 --out {tmp_path}"
    attention = f"train --config captions/attention --model.hidden 8 --model.embedding 8 --model.dropout 0 --model.max_length 6 {flags}/attention"
    tuned = f"train --config concepts/finetune --trainer.accumulate_grad_batches 2 {flags}/tuned"
    on_ranks(
        2,
        [
            f"{attention}2 --data.batch_size 2 --trainer.accumulate_grad_batches 2",
            f"{tuned}2 --data.batch_size 4 --trainer.precision bf16-mixed",
        ],
    )
    for line, name, tolerance in ((attention, "attention", 1e-4), (tuned, "tuned", 0.3)):
        cli(f"{line}1 --data.batch_size 8 --trainer.accelerator cpu")
        one, two = (first_gradients(tmp_path / f"{name}{ranks}") for ranks in (1, 2))
        assert (one - two).norm() < tolerance * one.norm()


def test_the_remaining_kinds_of_system_on_two_processes(cli, uneven, encoder, tagger, tmp_path):
    """Those that no other test here, in test_captions.py or in test_forms.py runs on several."""
    recipes = {
        "fallback": f"system: concepts/fallback\nmembers: [concepts/nn, {tagger}/model.ckpt]",
        "union": f"base: concepts/cd7\nmembers: [concepts/nn, concepts/frequent, {tagger}/model.ckpt]",
        "vote": "system: captions/ensemble\nmembers: [captions/constant, captions/nn, captions/best]",
    }
    for name, recipe in recipes.items():
        (tmp_path / f"{name}.yaml").write_text(recipe)
    flags = f"--model.encoder {encoder} --data.root {uneven} --data.batch_size 3"
    lines = [f"evaluate --config {tmp_path}/{name}.yaml {flags} --out {tmp_path}/{name}" for name in recipes]
    on_ranks(2, [f"{line}2" for line in lines])
    for name, line in zip(recipes, lines, strict=True):
        cli(f"{line}1")
        assert rows_of(tmp_path / f"{name}1/predictions.csv") == rows_of(tmp_path / f"{name}2/predictions.csv")
        assert metrics_in(tmp_path / f"{name}1") == pytest.approx(metrics_in(tmp_path / f"{name}2"), abs=1e-5)
