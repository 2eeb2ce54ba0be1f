"""captions/vlm, on tiny random models of each family."""

import pytest
import torch
import transformers
from PIL import Image

import medanno
from medanno.models.captions.vision_language import load_vision_language_model
from medanno.models.captions.vlm import reranked
from tests.stored.tiny_vlm import save_tiny_vlm
from tests.support import rows_of

pytestmark = pytest.mark.slow

FAMILIES = ["idefics3", "llava", "blip"]


@pytest.mark.parametrize("family", FAMILIES)
@torch.no_grad()
def test_cached_features_give_the_whole_models_logits(family, data, tmp_path):
    whole = save_tiny_vlm(tmp_path, family).eval()
    encoder, model = load_vision_language_model(str(tmp_path), None, "CT", lora=0)
    pixels = torch.stack([encoder.preprocessing.read(path) for path in sorted(data.rglob("*.jpg"))[:20:10]])
    tokens = torch.tensor([[*model.prompt(), 5, 6]] * 2)
    normalised = encoder.preprocessing.normalise(pixels).reshape(2, *model.definition["pixels"])
    expected = whole(pixel_values=normalised, input_ids=tokens).logits[:, -3:]
    torch.testing.assert_close(model.eval().logits(encoder(pixels), tokens, 3), expected)
    assert not torch.allclose(expected[0], expected[1])


@pytest.mark.parametrize(
    ("family", "flags"),
    [
        ("idefics3", "--model.image_size 16 --model.gradient_checkpointing true"),
        ("llava", "--model.lora 0 --model.monitor valid_rouge1"),
        ("blip", "--model.concepts true --model.rerank 0.5"),
    ],
)
def test_it_learns_the_captions_and_predicts_without_its_source(cli, family, flags, data, tmp_path):
    save_tiny_vlm(tmp_path / "net", family)
    line = f"train --config captions/vlm --model.language_model {tmp_path}/net --data.root {data} --model.lr 0.02 --model.max_length 10"
    assert "Epoch 1: valid_rouge1" in cli(f"{line} {flags} --trainer.max_epochs 4 --out {tmp_path}/run").err
    losses = [
        float(row["valid_loss"]) for row in rows_of(tmp_path / "run/logs/version_0/metrics.csv") if row["valid_loss"]
    ]
    assert losses[-1] < 0.8 * losses[0]
    (tmp_path / "net").rename(tmp_path / "gone")
    assert medanno.load(tmp_path / "run").predict(Image.new("L", (9, 9)))[0].caption
    if family == "idefics3":
        from peft import PeftModel

        cli(f"export {tmp_path}/run --out {tmp_path}/adapter")
        base = transformers.AutoModelForImageTextToText.from_pretrained(tmp_path / "gone")
        theirs = PeftModel.from_pretrained(base, tmp_path / "adapter").eval()
        ours, tokens = medanno.load(tmp_path / "run").system.model.network, torch.tensor([[5, 6, 7]])
        torch.testing.assert_close(theirs(input_ids=tokens).logits, ours(input_ids=tokens).logits)


def test_a_size_that_does_not_divide_the_models_own_is_refused(tmp_path):
    save_tiny_vlm(tmp_path, "idefics3")
    assert load_vision_language_model(str(tmp_path), 16, "CT", lora=0)[0].preprocessing.size == 16
    with pytest.raises(medanno.InputError, match="nearly blind"):
        load_vision_language_model(str(tmp_path), 48, "CT", lora=0)


def test_reranking_prefers_the_beam_that_names_the_concepts():
    beams, scores = ["CT of the head", "CT of the chest"], [-1.0, -1.2]
    assert [reranked(beams, scores, ["Chest"], weight) for weight in (0, 0.5)] == beams
