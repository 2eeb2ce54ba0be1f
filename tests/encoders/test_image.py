import numpy as np
import pytest
import timm
import torch
import transformers
from PIL import Image

import medanno
from medanno.encoders.image import ImageEncoder, load_image_encoder

PICTURE = Image.fromarray(np.random.default_rng(0).integers(256, size=(50, 70, 3), dtype=np.uint8))
SMALL = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 16}
VIT = {**SMALL, "image_size": 32, "patch_size": 8}


def save_transformers_model(kind, folder):
    processor = transformers.ViTImageProcessor(
        size={"height": 32, "width": 32}, image_mean=[0.2] * 3, image_std=[0.4] * 3
    )
    model = {
        "vit classifier": lambda: transformers.ViTForImageClassification(transformers.ViTConfig(**VIT)),
        "dinov2": lambda: transformers.Dinov2Model(transformers.Dinov2Config(**VIT)),
        "clip": lambda: transformers.CLIPModel(transformers.CLIPConfig(vision_config=VIT, text_config=SMALL)),
        # Its rotary frequencies are a buffer that no checkpoint holds.
        "dinov3": lambda: transformers.DINOv3ViTModel(transformers.DINOv3ViTConfig(**VIT)),
        "resnet": lambda: transformers.ResNetModel(transformers.ResNetConfig(hidden_sizes=[8, 16], depths=[1, 1])),
    }[kind]()
    model.save_pretrained(folder)
    processor.save_pretrained(folder)
    return str(folder)


def assert_contract(name, size=None):
    """Every kind of feature has its shape, is the same on each load, and survives a checkpoint's record."""
    for features, dimensions in {"pooled": 2, "layers": 2, "map": 3}.items():
        encoder = load_image_encoder(name, size, features)
        pixels = encoder.preprocessing.pixels(PICTURE)[None]
        vectors = encoder(pixels)
        assert (vectors.dim(), vectors.shape[-1]) == (dimensions, encoder.width)
        assert vectors.isfinite().all()
    restored = ImageEncoder.from_record(encoder.record())
    assert torch.equal(restored(pixels), vectors)
    assert restored.key == encoder.key == load_image_encoder(name, size, features).key
    encoder.unfreeze()
    encoder(torch.cat([pixels, pixels // 2])).sum().backward()
    assert {weight.grad is not None for weight in encoder.parameters() if weight.requires_grad} == {True}


@pytest.mark.network
@pytest.mark.parametrize("kind", ["vit classifier", "dinov2", "dinov3", "clip", "resnet"])
def test_transformers_models(kind, tmp_path):
    assert_contract(save_transformers_model(kind, tmp_path), size=48)


@pytest.mark.parametrize("name", ["densenet121.tv_in1k", "tf_efficientnet_b0.aa_in1k", "test_vit.r160_in1k"])
def test_timm_models_with_random_weights(name, monkeypatch):
    create = timm.create_model
    monkeypatch.setattr(timm, "create_model", lambda name, pretrained=False, **options: create(name, **options))
    assert_contract(name, size=64)


@pytest.mark.network
def test_preprocessing_is_the_publishers(tmp_path):
    name = save_transformers_model("dinov2", tmp_path)
    preprocessing = load_image_encoder(name).preprocessing
    theirs = transformers.AutoImageProcessor.from_pretrained(name)(PICTURE, return_tensors="pt").pixel_values
    assert torch.allclose(preprocessing.normalise(preprocessing.pixels(PICTURE)[None]), theirs, atol=0.011)


@pytest.mark.network
def test_a_real_timm_model_gives_timms_vectors():
    encoder = load_image_encoder("resnet18.a1_in1k")
    model = timm.create_model("resnet18.a1_in1k", pretrained=True, num_classes=0).eval()
    uncropped = {**timm.data.resolve_model_data_config(model), "crop_pct": 1.0, "crop_mode": "squash"}
    theirs = model(timm.data.create_transform(**uncropped)(PICTURE)[None])
    assert torch.allclose(encoder(encoder.preprocessing.pixels(PICTURE)[None]), theirs, atol=1e-4)


def test_the_key_follows_weights_and_preprocessing(encoder):
    loaded = load_image_encoder(str(encoder))
    keys = [loaded.key, load_image_encoder(str(encoder), 48).key, load_image_encoder(str(encoder), None, "unit").key]
    next(loaded.buffers()).add_(1e-3)
    loaded.update_key()
    keys.append(loaded.key)
    first = next(loaded.parameters())
    first.copy_(first.flip(1))  # From RGB to BGR.
    loaded.update_key()
    assert len({*keys, loaded.key}) == 5


def test_frozen_layers_keep_their_batch_norm_statistics(encoder):
    loaded = load_image_encoder(str(encoder))
    before = {name: value.clone() for name, value in loaded.state_dict().items()}
    loaded.unfreeze(0.2)
    loaded.train()(torch.rand(4, 3, 32, 32) * 255)
    changed = [name for name, value in loaded.state_dict().items() if not torch.equal(value, before[name])]
    assert changed
    assert all(".layer4." in name for name in changed)


def test_a_second_run_on_cached_vectors_neither_builds_the_encoder_nor_decodes(tagger, data, cold_cache, monkeypatch):
    monkeypatch.setattr("medanno.cache.memos.LARGE_BYTES", 0)
    monkeypatch.setattr("medanno.cache.memos.SETTLED_SECONDS", 0)
    monkeypatch.setattr("medanno.datamodules.images.MANY_IMAGES", 0)
    first = medanno.evaluate(tagger, data)
    with monkeypatch.context() as patch:
        for name in ("encoders.deferred.rebuild_backbone", "encoders.image.rebuild_backbone", "datamodules.images.check_images"):  # fmt: skip
            patch.setattr(f"medanno.{name}", None)
        assert medanno.evaluate(tagger, data) == first
    image = Image.new("L", (9, 9), 77)
    deferred = medanno.load(tagger).predict(image)
    monkeypatch.setenv("MEDANNO_CACHE", str(cold_cache / "other"))
    assert medanno.load(tagger).predict(image) == deferred
