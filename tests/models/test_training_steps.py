"""The quick forms of a training step give what the libraries' plain ones do, and never wait for the device."""

import random

import pytest
import torch
from torchvision.transforms.v2 import InterpolationMode
from torchvision.transforms.v2 import functional as transforms

from medanno.encoders.preprocessing import Preprocessing
from medanno.models.concepts.supcon import VIEWS, same_class, views


def test_a_batch_of_views_is_torchvisions_flip_and_rotation():
    torch.manual_seed(0)
    pixels = torch.randint(256, (3, 3, 20, 28), dtype=torch.uint8)
    made = views(pixels, list("abc"), max_rotation=30, blur=1e-4).unflatten(0, (3, VIEWS))  # Too little to blur.
    for image, own, rng in zip(pixels.float(), made, map(random.Random, "abc"), strict=True):
        for view in own:
            flipped = transforms.horizontal_flip(image) if rng.random() < 0.5 else image
            assert torch.allclose(
                view, transforms.rotate(flipped, rng.uniform(-30, 30), InterpolationMode.BILINEAR), atol=0.01
            )


def test_supcons_views_and_pairs_read_no_value_from_the_device():
    """The meta device has no values, so whatever would wait for one fails there."""
    pixels = views(torch.empty(2, 3, 8, 8, dtype=torch.uint8, device="meta"), ["a", "b"], 10, 0.05)
    projections = Preprocessing(8, [0.5] * 3, [0.5] * 3, "bilinear").normalise(pixels).flatten(1)
    is_same = same_class(torch.empty(2 * VIEWS, 4, device="meta"), "overlap", 0.3)
    assert projections.is_meta and is_same.is_meta


@pytest.mark.parametrize(
    ("flags", "is_fused"), [("", True), ("--trainer.precision bf16-mixed --trainer.gradient_clip_val 1", False)]
)
def test_adam_is_fused_where_lightning_allows_it(cli, data, encoder, tmp_path, flags, is_fused):
    cli(
        f"train --config concepts/tagger --data.root {data} --model.encoder {encoder} --trainer.max_steps 1 {flags} --out {tmp_path}"
    )
    assert bool(torch.load(tmp_path / "last.ckpt")["optimizer_states"][0]["param_groups"][0]["fused"]) == is_fused
