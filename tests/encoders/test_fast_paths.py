import os
import sys

import numpy as np
import pytest
import torch
from PIL import Image
from torch import nn

from medanno.cache.vectors import EmbeddingCache
from medanno.config.flags import Flags, split_flags
from medanno.config.jobs import resolve
from medanno.config.recipes import load_recipe
from medanno.cpu_kernels import int8_session, products, quantised
from medanno.encoders import embedding, fast_paths, sentence
from medanno.encoders.embedding import embed_images
from medanno.encoders.fast_paths import FastPaths
from medanno.encoders.image import load_image_encoder
from medanno.encoders.preprocessing import Preprocessing
from medanno.encoders.sentence import SentenceEncoder
from medanno.errors import InputError
from medanno.formats.images.pictures import open_image
from tests.support import metrics_in

GPU = pytest.param("cuda", marks=pytest.mark.gpu)
CPU = torch.device("cpu")
TEXTS = [f"name {'ab' * n}" for n in range(30)]


@pytest.fixture(autouse=True)
def all_work_is_long(monkeypatch, cold_cache):
    monkeypatch.setattr(sentence, "LONG_WORK", 0)
    monkeypatch.setattr(sentence, "CPU_BATCH", 12)
    monkeypatch.setattr(embedding, "LONG_WORK", 0)


def vectors(encoder, fast, device=CPU):
    cache, digests = encoder.embed(TEXTS, device, fast)
    return cache.read(digests)


def operators(run, inputs):
    with torch.autograd.profiler.profile() as profile:
        run(inputs)
    return " ".join(event.name for event in profile.function_events)


@pytest.mark.parametrize("pooling", ["default", "wk"])
@pytest.mark.parametrize("device", ["cpu", GPU])
def test_fast_sentences_are_close_and_never_mix_with_exact_ones(sentence_model, pooling, device):
    encoder, device = SentenceEncoder(str(sentence_model), pooling), torch.device(device)
    plain = encoder.encode(TEXTS, CPU)
    fast, exact = vectors(encoder, True, device), vectors(encoder, False, device)
    assert np.allclose(exact, plain, atol=1e-5)
    assert not np.allclose(fast, plain, atol=1e-4)
    assert torch.cosine_similarity(torch.tensor(fast), torch.tensor(plain)).min() > 0.99
    assert np.array_equal(encoder.encode(TEXTS, CPU), plain)


@pytest.mark.network
def test_int8_keeps_a_real_models_vectors():
    encoder = SentenceEncoder("sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2")
    texts = ["Schmerzen im linken Knie", "Systolic blood pressure", "How often did you feel tired last week?", "BMI"]
    cache, digests = encoder.embed(texts, CPU, fast=True)
    cosines = torch.cosine_similarity(torch.tensor(cache.read(digests)), torch.tensor(encoder.encode(texts, CPU)))
    assert 0.995 < cosines.min() < 0.99999


@pytest.mark.parametrize("has_bias", [True, False])
@torch.no_grad()
def test_an_int8_token_is_not_changed_by_an_outlier_in_its_batch(has_bias):
    torch.manual_seed(0)
    layer, tokens = nn.Linear(64, 16, has_bias), torch.randn(2, 3, 64)
    tokens[1, 0], tokens[1, 1] = 1000 * tokens[1, 0], 0
    forward = quantised(layer, int8_session())
    together = forward(tokens)
    assert torch.allclose(together[0], forward(tokens[0]), atol=1e-6)
    assert ((together - layer(tokens)).norm(dim=2) <= 0.03 * layer(tokens).norm(dim=2) + 1e-9).all()


@torch.no_grad()
def test_int8_sums_do_not_overflow_at_the_ends_of_their_ranges():
    layer, token = nn.Linear(64, 1, bias=False), torch.ones(64).index_fill(0, torch.tensor(0), 0)
    layer.weight.fill_(1)
    assert quantised(layer, int8_session())(token).item() == pytest.approx(63)


def test_onnx_runtimes_telemetry_is_off_before_it_is_imported(tmp_path, monkeypatch):
    (tmp_path / "onnxruntime.py").write_text("import os\nraise LookupError(os.environ.get('ORT_DISABLE_TELEMETRY'))")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "onnxruntime", raising=False)
    monkeypatch.setattr(os, "environ", {})
    with pytest.raises(LookupError, match=r"^1$"):
        int8_session()


@pytest.mark.parametrize("shape", [(0, 400), (3, 400), (64, 400), (9, 11, 400), (70, 1)])
@pytest.mark.parametrize("rows", [1, 50])
def test_products_are_those_of_a_dense_layer(shape, rows):
    torch.manual_seed(0)
    layer, inputs = nn.Linear(shape[-1], rows), torch.randn(shape[::-1]).permute(*reversed(range(len(shape))))
    torch.testing.assert_close(products(inputs, layer.weight, layer.bias), layer(inputs))
    torch.testing.assert_close(products(inputs, layer.weight), inputs @ layer.weight.T)


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="torch was built without oneDNN")
def test_products_reach_onednn_on_one_thread():
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        assert "mkldnn_convolution" in operators(lambda rows: products(rows, rows), torch.ones(64, 400))
    finally:
        torch.set_num_threads(threads)


WRONG_OR_MISSING = [lambda layer, **_: lambda inputs: -layer.bias.expand(*inputs.shape[:-1], -1), None]


@pytest.mark.parametrize("fault", WRONG_OR_MISSING)
def test_a_path_that_is_wrong_or_missing_gives_way(monkeypatch, fault):
    monkeypatch.setattr(fast_paths, "through_onednn", fault)
    model, inputs = nn.Sequential(nn.Linear(4, 3)), torch.randn(2, 4)
    expected = model(inputs)
    with FastPaths(model, "", model, inputs, CPU).quickest("exact", is_long=True) as encode:
        assert torch.equal(encode(inputs), expected)


@pytest.mark.parametrize("fault", WRONG_OR_MISSING)
def test_a_fast_mode_that_gives_way_uses_the_exact_cache(sentence_model, monkeypatch, capsys, fault):
    monkeypatch.setattr(fast_paths, "quantised", fault)
    fast_paths.warn_once.cache_clear()
    encoder = SentenceEncoder(str(sentence_model))
    cache, digests = encoder.embed(TEXTS, CPU, fast=True)
    assert cache.folder.name == encoder.vectors_key(CPU, fast=True) == encoder.key
    assert np.allclose(cache.read(digests), encoder.encode(TEXTS, CPU), atol=1e-5)
    assert "does not run in int8" in capsys.readouterr().err


def test_a_warm_fast_cache_needs_no_check_and_takes_no_other_vectors(sentence_model, monkeypatch):
    encoder = SentenceEncoder(str(sentence_model))
    stored = vectors(encoder, True)
    monkeypatch.setattr(fast_paths, "quantised", None)
    assert np.array_equal(vectors(encoder, True), stored)
    with pytest.raises(InputError, match="no longer runs in int8"):
        SentenceEncoder(str(sentence_model)).embed(["a new text"], CPU, fast=True)


def test_ranks_that_differ_in_their_precision_are_all_exact(sentence_model, monkeypatch):
    encoder = SentenceEncoder(str(sentence_model))
    assert encoder.vectors_key(CPU, fast=True) != encoder.key
    monkeypatch.setattr(fast_paths.collectives, "gather", lambda own: [own, "bf16"])
    assert encoder.vectors_key(CPU, fast=True) == encoder.key


@pytest.mark.parametrize(("scale", "mode"), [(1, "fp16"), (1e6, "bf16")])
def test_a_model_beyond_the_range_of_float16_runs_in_bfloat16(monkeypatch, scale, mode):
    monkeypatch.setattr(FastPaths, "_precisions", lambda _: ["fp16", "bf16"])  # As on a GPU.
    model = nn.Linear(4, 3)
    assert FastPaths(model, "", model, scale * torch.ones(2, 4), CPU).mode(fast=True) == mode


def test_an_input_beyond_the_range_of_float16_is_an_error_and_no_vector():
    model = nn.Linear(4, 3)
    with FastPaths(model, "", model, torch.ones(2, 4), CPU).quickest("fp16", is_long=True) as encode:
        assert encode(torch.ones(2, 4)).dtype == torch.float32
        with pytest.raises(InputError, match="float16"):
            encode(torch.full((2, 4), 1e6))


def test_an_error_takes_the_encoder_off_its_path(sentence_model, monkeypatch):
    def fail(cache, batches):
        next(batches)
        raise InputError("The disk is full.")

    monkeypatch.setattr(EmbeddingCache, "write", fail)
    encoder = SentenceEncoder(str(sentence_model))
    plain = encoder.encode(TEXTS, CPU)
    with pytest.raises(InputError) as still_held:
        vectors(encoder, True)
    assert np.array_equal(encoder.encode(TEXTS, CPU), plain), still_held


def test_the_tuned_paths_are_taken_and_give_the_plain_vectors(data, encoder):
    model, images = load_image_encoder(str(encoder)), {path.stem: path for path in sorted(data.rglob("*.jpg"))[:11]}
    pixels = torch.stack([model.preprocessing.pixels(open_image(path)) for path in images.values()])
    assert np.allclose(embed_images(model, images, CPU).read(list(images)), model(pixels), atol=1e-4)
    dense = nn.Sequential(nn.Linear(4, 3))
    for module, inputs, operator in [(model, pixels, "batch_norm"), (dense, torch.ones(64, 4), "aten::addmm")]:
        with FastPaths(module, "", module, inputs, CPU).quickest("exact", is_long=True) as encode:
            assert operator not in operators(encode, inputs)
        assert operator in operators(module, inputs)


def test_batches_hold_every_text_once_and_little_padding():
    lengths = sorted(np.random.default_rng(0).geometric(0.08, 500) + 2)
    digests = [f"{length:04}{number}" for number, length in enumerate(lengths)]
    batches = list(sentence._batches(digests, 512))
    padded = [len(batch) * int(batch[-1][:4]) for batch in batches]
    assert [digest for batch in batches for digest in batch] == digests
    assert max(padded) <= 512
    assert sum(padded) < 1.07 * sum(lengths)
    assert len(batches) < 2 * sum(lengths) / 512


@pytest.mark.parametrize("interpolation", ["bilinear", "bicubic", "lanczos"])
@pytest.mark.parametrize("mode", ["L", "LA", "P", "1", "I;16", "RGB"])
def test_resizing_one_channel_gives_the_pixels_of_resizing_three(mode, interpolation, tmp_path):
    Image.fromarray(np.random.default_rng(0).integers(256, size=(50, 70), dtype=np.uint8)).convert(mode).save(tmp_path / "a.png")  # fmt: skip
    expected = open_image(tmp_path / "a.png").resize((32, 32), Image.Resampling[interpolation.upper()])
    pixels = Preprocessing(32, [0] * 3, [1] * 3, interpolation).read(tmp_path / "a.png")
    assert np.array_equal(pixels.permute(1, 2, 0), expected)


def test_a_checkpoint_remembers_the_fast_mode(cli, data, encoder, tmp_path, monkeypatch, cold_cache):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"avx512_bf16": True})
    cli(
        f"evaluate --config concepts/nn --model.encoder {encoder} --data.root {data} --data.fast true --out {tmp_path}/a"
    )
    cli(f"evaluate --ckpt {tmp_path}/a --data.root {data} --out {tmp_path}/b")
    assert metrics_in(tmp_path / "a") == metrics_in(tmp_path / "b")
    names = [path.read_text() for path in cold_cache.glob("embeddings-v1/*/name.txt")]
    assert [name for name in names if name.startswith(str(encoder))] == [f"{encoder}, bf16"]


def test_a_served_model_is_checked_and_quantised_once(sentence_model, monkeypatch):
    encoder = SentenceEncoder(str(sentence_model))
    cache, digests = encoder.embed(TEXTS, CPU, True, stores=False)
    monkeypatch.setattr(fast_paths, "int8_session", None)
    monkeypatch.setattr(FastPaths, "_tried", None)
    again, _ = encoder.embed(TEXTS, CPU, True, stores=False)
    assert np.array_equal(again.read(digests), cache.read(digests))


@pytest.mark.parametrize(
    ("recipe", "flags", "has_vnni", "is_fast"),
    [
        ("concepts/best", "", True, True),
        ("captions/best", "", True, True),
        ("concepts/best", "", False, False),
        ("concepts/best", "--data.fast false", True, False),
        ("concepts/best", "--model.encoder facebook/dinov2-small", True, False),
        ("concepts/best", "--trainer.num_nodes 2", True, False),
        ("concepts/knn", "--model.encoder facebook/dinov2-base", True, False),
    ],
)
def test_int8_is_the_default_where_it_pays_and_keeps_the_scores(recipe, flags, has_vnni, is_fast, monkeypatch):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"avx512_vnni": has_vnni})
    job = resolve(load_recipe(recipe), split_flags(f"{flags} --trainer.accelerator cpu".split())[1])
    assert job.data["fast"] is is_fast
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"avx512_vnni": not has_vnni})
    assert resolve(job.as_recipe(), Flags()).data["fast"] is is_fast  # As its config.yaml does on another CPU.
