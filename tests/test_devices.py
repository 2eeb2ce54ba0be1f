"""Every kind of system in mixed precision, and `pytest -m gpu`: the checks that need a GPU. Nothing is downloaded."""

import json
import signal
from functools import partial

import numpy as np
import pytest
import timm
import torch
import transformers
from safetensors.torch import save_file
from tokenizers import Tokenizer, models, pre_tokenizers

from medanno.demo.forms import write_form_data
from medanno.models.storage import tensors_in
from medanno.retrieval.topk import top_k
from tests.run_commands import Trap
from tests.support import first_gradients, metrics_in, python, rows_of, save_smooth_encoder

pytestmark = pytest.mark.slow

GPU = pytest.param("cuda", marks=pytest.mark.gpu)
MEMORY = 24 * 2**30
LSTM = "--model.encoder {encoder} --model.hidden 16 --model.embedding 16 --model.dropout 0 --model.max_length 8"
TRAINED = {
    "concepts/tagger": "--model.encoder {encoder}",
    "concepts/finetune": "--model.encoder {encoder}",
    "concepts/supcon": "--model.encoder {encoder}",
    "captions/attention": LSTM,
    "captions/merge": LSTM,
    "captions/gpt2": "--model.language_model {gpt} --model.max_length 8",
    "captions/gpt2-image": "--model.encoder {encoder} --model.language_model {gpt} --model.max_length 8",
}


def save_gpt(folder, **shape):
    """Random weights, no dropout, and a tokenizer that knows the generated captions' words."""
    words = "<end> CT MR Ultrasound of the head chest knee shows a bright mass dark cyst no abnormality .".split()  # noqa: SIM905
    tokenizer = Tokenizer(models.WordLevel({word: number for number, word in enumerate(words)}, "."))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer).save_pretrained(folder)
    config = transformers.GPT2Config(bos_token_id=0, eos_token_id=0, attn_pdrop=0, embd_pdrop=0, resid_pdrop=0, **shape)
    torch.manual_seed(0)
    transformers.GPT2LMHeadModel(config).save_pretrained(folder)
    return folder


@pytest.fixture(scope="module")
def tiny(encoder, tmp_path_factory):
    gpt = save_gpt(tmp_path_factory.mktemp("gpt"), vocab_size=18, n_embd=16, n_layer=1, n_head=2)
    return {"gpt": gpt, "encoder": save_smooth_encoder(encoder, tmp_path_factory.mktemp("smooth"))}


@pytest.fixture
def one_step(cli, data, tiny, tmp_path):
    def run(recipe, name, flags):
        line = f"train --config {recipe} {TRAINED[recipe].format(**tiny)} --data.root {data} --data.batch_size 8"
        cli(f"{line} --trainer.max_steps 1 --trainer.devices 1 {flags} --out {tmp_path / name}")
        return first_gradients(tmp_path / name).cpu()

    return run


@pytest.mark.parametrize("recipe", TRAINED)
@pytest.mark.parametrize("device", ["cpu", GPU])
def test_mixed_precision_trains_like_float32(one_step, device, recipe, tmp_path):
    exact = one_step(recipe, "exact", f"--trainer.accelerator {device}")
    mixed = one_step(recipe, "mixed", f"--trainer.accelerator {device} --trainer.precision bf16-mixed")
    assert 1e-4 < (exact - mixed).norm() / exact.norm() < 0.3
    stored = torch.load(tmp_path / "mixed/model.ckpt")
    parts = stored["system"], *stored["encoders"].values()
    assert {weight.dtype for part in parts for weight in part["weights"].values()} - {torch.int64} == {torch.float32}


def test_accumulated_batches_have_the_gradients_of_a_large_one(one_step):
    whole = one_step("captions/merge", "whole", "--trainer.accelerator cpu")
    flags = "--trainer.accelerator cpu --data.batch_size 2 --trainer.accumulate_grad_batches 4"
    assert (whole - one_step("captions/merge", "parts", flags)).norm() < 1e-4 * whole.norm()


@pytest.mark.parametrize("recipe", [recipe for recipe in TRAINED if recipe != "captions/gpt2-image"])  # It has dropout.
@pytest.mark.parametrize("device", [GPU])
def test_the_gpu_has_the_gradients_of_the_cpu(one_step, device, recipe):
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        on_cpu, there = (one_step(recipe, f"{n}", f"--trainer.accelerator {d}") for n, d in enumerate(["cpu", device]))
    assert (on_cpu - there).norm() < 1e-3 * on_cpu.norm()


@pytest.mark.parametrize(
    "kind", ["tagger", "concepts/knn", "concepts/best", "captions/best", "forms/multi", "forms/best"]
)
@pytest.mark.parametrize("device", ["cpu", GPU])
def test_neither_device_nor_precision_changes_an_evaluation(cli, device, kind, request, tmp_path, monkeypatch):
    """Each has a cache of its own, so the encoders are compared too."""
    fixture = request.getfixturevalue
    if kind.startswith("forms"):
        write_form_data(tmp_path)
        source = f"--config {kind} --model.encoder {fixture('sentence_model')} --data.root {tmp_path}"
    else:
        model = (
            f"--ckpt {fixture(kind)}" if kind == "tagger" else f"--config {kind} --model.encoder {fixture('encoder')}"
        )
        source = f"{model} --data.root {fixture('data')}"
    for name, flags in {"exact": "cpu", "mixed": f"{device} --trainer.precision bf16-mixed"}.items():
        monkeypatch.setenv("MEDANNO_CACHE", str(tmp_path / f"cache-{name}"))
        cli(f"evaluate {source} --trainer.devices 1 --trainer.accelerator {flags} --out {tmp_path / name}")
    exact, mixed = (
        [list(row.values())[:2] for row in rows_of(tmp_path / n / "predictions.csv")] for n in ("exact", "mixed")
    )
    assert exact == mixed
    assert metrics_in(tmp_path / "mixed") == pytest.approx(metrics_in(tmp_path / "exact"), abs=1e-5)
    exact, mixed = (next(tmp_path.glob(f"cache-{name}/embeddings-*")) for name in ("exact", "mixed"))
    norms = [sorted(np.linalg.norm(np.load(path)) for path in cache.rglob("*.vectors.npy")) for cache in (exact, mixed)]
    assert norms[0]
    assert norms[1] == pytest.approx(norms[0], rel=1e-5)


@pytest.mark.parametrize("recipe", TRAINED)
@pytest.mark.parametrize("device", [GPU])
def test_float16_with_loss_scaling_trains(cli, device, recipe, data, tiny, tmp_path):
    flags = f"--trainer.accelerator {device} --trainer.devices 1 --trainer.precision 16-mixed --trainer.max_epochs 3"
    cli(f"train --config {recipe} {TRAINED[recipe].format(**tiny)} --data.root {data} --data.batch_size 8 {flags} --out {tmp_path}")  # fmt: skip
    losses = [float(row["train_loss"]) for row in rows_of(tmp_path / "logs/version_0/metrics.csv") if row["train_loss"]]
    assert losses[-1] < losses[0]


@pytest.mark.parametrize("schedule", ["cosine", "constant"])
@pytest.mark.parametrize("device", ["cpu", GPU])
def test_a_stopped_run_resumes_to_the_same_weights(cli, device, schedule, data, tiny, tmp_path, monkeypatch):
    line = f"train --config concepts/strong --model.encoder {tiny['encoder']} --model.dropout 0.2 --model.schedule {schedule} --model.warmup 0.8 --data.root {data} --trainer.max_epochs 2 --trainer.accelerator {device} --trainer.devices 1 --resume --out"
    cli(f"{line} {tmp_path}/whole")
    with monkeypatch.context() as patch:
        Trap("medanno.models.augmentation.augmented", 4, partial(signal.raise_signal, signal.SIGTERM)).set(
            patch.setattr
        )
        cli(f"{line} {tmp_path}/stopped", code=143)
    assert "Resuming in epoch 2" in cli(f"{line} {tmp_path}/stopped").err
    whole, resumed = (torch.load(tmp_path / run / "last.ckpt", "cpu")["state_dict"] for run in ("whole", "stopped"))
    torch.testing.assert_close(tensors_in(resumed), tensors_in(whole), rtol=0, atol=0 if device == "cpu" else 1e-2)


@pytest.mark.gpu
@pytest.mark.parametrize("recipe", ["concepts/finetune", "concepts/supcon"])
def test_two_gpus_with_nccl_and_sync_batch_norm_have_the_gradients_of_one(recipe, data, tiny, tmp_path):
    if torch.cuda.device_count() < 2:
        pytest.skip("needs two GPUs")

    def gradients(name, flags):
        line = f"train --config {recipe} --model.encoder {tiny['encoder']} --data.root {data} --trainer.max_steps 1"
        python("-m", "medanno", *f"{line} {flags} --out {tmp_path / name}".split(), NVIDIA_TF32_OVERRIDE=0)
        return first_gradients(tmp_path / name).cpu()

    one, halves = gradients("one", "--trainer.devices 1 --data.batch_size 8"), "--trainer.devices 2 --data.batch_size 4"
    assert (gradients("synced", halves) - one).norm() < 1e-2 * one.norm()
    assert (gradients("apart", f"{halves} --trainer.sync_batchnorm false") - one).norm() > 1e-2 * one.norm()


def save_untrained(name, folder):
    network = timm.create_model(name, num_classes=0)
    config = {"architecture": name, "num_classes": 0, "pretrained_cfg": {key: network.pretrained_cfg[key] for key in ("input_size", "mean", "std", "interpolation")}}  # fmt: skip
    folder.mkdir()
    (folder / "config.json").write_text(json.dumps(config))
    save_file(network.state_dict(), folder / "model.safetensors")
    return folder


@pytest.mark.parametrize(
    ("recipe", "network"),
    [
        ("concepts/supcon", "resnet50"),
        ("concepts/finetune", "densenet201"),
        ("captions/nn", "tf_efficientnet_b7.aa_in1k"),
        ("captions/attention", "resnet50"),
        ("captions/gpt2", None),
    ],
)
@pytest.mark.parametrize("device", [GPU])
def test_the_papers_networks_and_batches_fit_in_24_gb(cli, device, recipe, network, data, cold_cache, tmp_path):
    model = (
        f"encoder {save_untrained(network, tmp_path / 'net')}"
        if network
        else f"language_model {save_gpt(tmp_path / 'net')}"
    )
    command = "evaluate" if recipe == "captions/nn" else "train --trainer.max_steps 2"
    torch.cuda.reset_peak_memory_stats()
    cli(
        f"{command} --config {recipe} --model.{model} --data.root {data} --trainer.accelerator {device} --trainer.devices 1 --out {tmp_path}/out"
    )
    assert 2**27 < torch.cuda.max_memory_allocated() < MEMORY


@pytest.mark.parametrize("device", [GPU])
def test_a_search_of_a_million_names_fits_in_24_gb(device):
    names = torch.nn.functional.normalize(torch.randn(1_000_000, 768, generator=torch.Generator().manual_seed(0)))
    torch.cuda.reset_peak_memory_stats()
    assert top_k(names[::2000].to(device), names, 5).rows[:, 0].tolist() == list(range(0, 1_000_000, 2000))
    assert 0 < torch.cuda.max_memory_allocated() < MEMORY
