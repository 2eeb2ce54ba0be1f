import json
import shutil

import pytest
import timm
import torch
import transformers
from safetensors.torch import load_file, save_file

import medanno
from medanno import InputError
from medanno.encoders.image import ImageEncoder, load_image_encoder
from medanno.encoders.sentence import SentenceEncoder

PIXELS = torch.randint(256, (2, 1, 32, 32), generator=torch.Generator().manual_seed(0), dtype=torch.uint8)
GREY = PIXELS.repeat(1, 3, 1, 1)
VIT = {"hidden_size": 8, "num_hidden_layers": 2, "num_attention_heads": 1, "intermediate_size": 8, "image_size": 32, "patch_size": 8}  # fmt: skip


def saved(network, folder, mean):
    network.eval().save_pretrained(folder)
    transformers.ViTImageProcessor(size=32, image_mean=mean, image_std=mean).save_pretrained(folder)
    return str(folder)


@pytest.mark.parametrize("features", ["pooled", "map", "layers"])
def test_vit_mae_sees_every_patch_in_its_place(features, tmp_path):
    folder = saved(transformers.ViTMAEModel(transformers.ViTMAEConfig(**VIT)), tmp_path, [0.5] * 3)
    encoder = load_image_encoder(folder, features=features)
    assert torch.equal(encoder(GREY), ImageEncoder.from_record(encoder.record())(GREY))
    assert features != "map" or encoder(GREY).shape[1] == 16


def test_a_vit_of_one_channel_gets_the_grey_values(tmp_path):
    network = transformers.ViTModel(transformers.ViTConfig(num_channels=1, **VIT))
    encoder = load_image_encoder(saved(network, tmp_path, [0.5]))
    torch.testing.assert_close(encoder(GREY), network(PIXELS / 127.5 - 1).pooler_output)


@pytest.mark.parametrize("layout", ["timm", "wrapped", "sequential"])
@pytest.mark.parametrize("channels", [1, 3])
def test_a_timm_name_takes_the_users_weights(layout, channels, tmp_path):
    network = timm.create_model("resnet10t", in_chans=channels).eval()
    state = network.state_dict()
    if layout == "wrapped":
        state = {"state_dict": {f"module.encoder.{name}": tensor for name, tensor in state.items()}}
    elif layout == "sequential":
        state = torch.nn.ModuleDict({"backbone": torch.nn.Sequential(*list(network.children())[:-1])}).state_dict()
    torch.save(state, tmp_path / "own.pt")
    encoder = load_image_encoder(f"resnet10t@{tmp_path}/own.pt", 32)
    expected = network.forward_features(encoder.preprocessing.normalise(GREY)).mean((2, 3))
    torch.testing.assert_close(ImageEncoder.from_record(encoder.record())(GREY), expected)
    with pytest.raises(InputError, match="resnet18"):
        load_image_encoder(f"resnet18@{tmp_path}/own.pt")


def test_a_pickled_network_is_not_loaded(tmp_path):
    torch.save(torch.nn.Linear(1, 1), tmp_path / "own.pt")
    with pytest.raises(InputError, match="tensors alone"):
        load_image_encoder(f"resnet10t@{tmp_path}/own.pt")


@pytest.mark.parametrize(
    "vision",
    [
        {"width": 8, "head_width": 8, "layers": 2, "patch_size": 8},
        {"timm_model_name": "test_vit", "timm_pool": "", "timm_proj": "linear"},
    ],
)
def test_an_open_clip_folder_gives_its_image_tower(cli, vision, data, tmp_path):
    import open_clip

    size = 160 if "timm_model_name" in vision else 32
    config = {"embed_dim": 4, "vision_cfg": {**vision, "image_size": size}, "text_cfg": {"vocab_size": 3, "width": 8, "heads": 1, "layers": 1}}  # fmt: skip
    model = open_clip.CLIP(**config).eval()
    save_file(model.state_dict(), tmp_path / "open_clip_model.safetensors")
    content = {"model_cfg": config, "preprocess_cfg": {"mean": [0.5] * 3, "std": [0.5] * 3}}
    (tmp_path / "open_clip_config.json").write_text(json.dumps(content))
    pixels = torch.randint(256, (2, 3, size, size), dtype=torch.uint8)
    torch.testing.assert_close(load_image_encoder(str(tmp_path))(pixels), model.encode_image(pixels / 127.5 - 1))
    cli(f"train --config concepts/best --model.encoder {tmp_path} --data.root {data} --out {tmp_path}/run")
    assert medanno.load(tmp_path / "run").predict(next(data.rglob("*.jpg")))[0].concepts


def test_a_deeper_networks_weights_are_not_cut_to_fit(tmp_path):
    torch.save(timm.create_model("resnet18", layers=(3, 2, 2, 2)).state_dict(), tmp_path / "more.pt")
    with pytest.raises(InputError, match=r"has no layer1\.2\.conv1\.weight"):
        load_image_encoder(f"resnet18@{tmp_path}/more.pt")


def with_keys(folder, rename):
    weights = load_file(folder / "model.safetensors")
    save_file(
        {new: tensor.clone() for key, tensor in weights.items() if (new := rename(key))}, folder / "model.safetensors"
    )
    return str(folder)


@pytest.mark.parametrize("rename", ["_orig_mod.{}".format, lambda key: ".1." not in key and key])
def test_weights_that_are_not_found_are_not_left_random(rename, sentence_model, tmp_path):
    saved(transformers.ViTModel(transformers.ViTConfig(**VIT)), tmp_path / "image", [0.5] * 3)
    with pytest.raises(InputError, match=r"lack \d+ weight\(s\) of a ViTModel"):
        load_image_encoder(with_keys(tmp_path / "image", rename))
    with pytest.raises(InputError, match=r"lack \d+ weight\(s\) of a BertModel"):
        SentenceEncoder(with_keys(shutil.copytree(sentence_model, tmp_path / "text"), rename))


def test_a_pooler_may_be_missing(sentence_model, tmp_path):
    folder = with_keys(shutil.copytree(sentence_model, tmp_path / "text"), lambda key: "pooler" not in key and key)
    torch.testing.assert_close(*(SentenceEncoder(str(name)).model.encode("fever") for name in (folder, sentence_model)))


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        ("EfficientNet", {"include_top": True}),
        ("EfficientNet", {"include_top": False, "rescale_offset": True, "rescale_factor": 1 / 127.5}),
        ("MobileViT", {"do_center_crop": False}),
        ("ViT", {"do_rescale": False, "image_mean": [120, 110, 100], "image_std": [60, 50, 40]}),
        ("ViT", {"do_normalize": False}),
    ],
)
def test_the_network_gets_the_pixels_that_its_processor_gives(kind, settings, tmp_path):
    torch.manual_seed(0)
    network = transformers.ViTModel(transformers.ViTConfig(initializer_range=0.2, **VIT)).eval()
    processor = getattr(transformers, f"{kind}ImageProcessor")(size={"height": 32, "width": 32}, **settings)
    network.save_pretrained(tmp_path)
    processor.save_pretrained(tmp_path)
    pixels = torch.randint(256, (2, 3, 32, 32), dtype=torch.uint8)
    expected = network(**processor(list(pixels), return_tensors="pt")).pooler_output
    encoder = ImageEncoder.from_record(load_image_encoder(str(tmp_path)).record())
    torch.testing.assert_close(encoder(pixels), expected, atol=1e-4, rtol=0)


def test_a_plain_processor_keeps_its_stated_values(tmp_path):
    """They are part of the fingerprint that names cached vectors."""
    mean = [0.48145466, 0.4578275, 0.40821073]
    preprocessing = load_image_encoder(
        saved(transformers.ViTModel(transformers.ViTConfig(**VIT)), tmp_path, mean)
    ).preprocessing
    assert preprocessing.mean == preprocessing.std == mean
