"""Adds stored examples, made by the medanno that is imported: `python -m tests.stored.make NAME…`.

An example is never made again. A new system or format version gets a new name. All inputs are generated.
"""

import json
import os
import shutil
import string
import sys
import tempfile
from pathlib import Path

import torch

import medanno
from medanno.cli.main import main
from medanno.demo.forms import write_form_data
from medanno.demo.images import draw_data_set
from tests.stored.tiny_vlm import save_tiny_vlm

HERE = Path(__file__).resolve().parent
IMAGES = ["inputs/a.jpg", "inputs/b.jpg"]
QUESTIONS = ["Systolischer Blutdruck", "Asthma"]
SEES = "--data.root data --model.encoder vit"
LEARNS = "--trainer.max_epochs 2 --model.lr 0.02"
LSTM = f"{SEES} {LEARNS} --model.embedding 4 --model.hidden 8 --model.max_length 6"
GPT = f"--model.language_model gpt {LEARNS} --model.max_length 6"
READS = "--data.root inputs/form --model.encoder inputs/sentences"
COMMANDS = {
    "concepts-frequent": "evaluate --config concepts/frequent --data.root data",
    "concepts-knn": f"evaluate --config concepts/knn {SEES}",
    "concepts-kernel": f"evaluate --config concepts/best {SEES}",
    "concepts-tagger": f"train --config concepts/tagger {SEES} {LEARNS}",
    "concepts-supcon": f"train --config concepts/supcon {SEES} {LEARNS} --model.projection 4",
    "concepts-ensemble": "evaluate --config concepts-ensemble.yaml --data.root data",
    "concepts-fallback": "evaluate --config concepts-fallback.yaml --data.root data",
    "concepts-folds": f"train --config concepts/tagger {SEES} {LEARNS} --folds 2",
    "captions-constant": "evaluate --config captions/constant --data.root data",
    "captions-knn": f"evaluate --config captions/nn {SEES}",
    "captions-expected": f"evaluate --config captions/contest {SEES}",
    "captions-composed": f"evaluate --config captions/best {SEES}",
    "captions-ensemble": "evaluate --config captions-ensemble.yaml --data.root data",
    "captions-attention": f"train --config captions/attention {LSTM}",
    "captions-merge": f"train --config captions/merge {LSTM}",
    "captions-language-model": f"train --config captions/gpt2 --data.root data {GPT}",
    "captions-prefix": f"train --config captions/gpt2-image {SEES} {GPT}",
    "captions-vlm": f"train --config captions/vlm --data.root data --model.language_model vlm --model.lora 2 {LEARNS} --model.max_length 6",
    "forms-exact": "evaluate --config forms/exact --data.root inputs/form",
    "forms-sbert": f"evaluate --config forms/multi {READS}",
    "forms-annomap": "evaluate --config forms/annomap --data.root inputs/form",
    "forms-combination": "evaluate --config forms-combination.yaml --data.root inputs/form",
    "forms-contextual": f"evaluate --config forms/best {READS}",
    "forms-finetune": f"train --config forms/finetune {READS} {LEARNS} --data.questions inputs/form/questions.test.csv --data.gold inputs/form/gold.test.csv",
}
MEMBERS = {
    "concepts-ensemble": ["concepts-knn", "concepts-tagger"],
    "concepts-fallback": ["concepts-knn", "concepts-tagger"],
    "captions-ensemble": ["captions-knn", "captions-expected"],
    "forms-combination": ["forms-sbert", "forms-annomap"],
}
USERS_OF_AN_ENCODER = {
    "concepts-supcon": "--config concepts/nn --data.train_concepts inputs/labels.csv --split train --data.images inputs",
    "forms-finetune": "--config forms/multi --data.root inputs/form",
}


def predictions(name, scratch):
    """Of the example in the current folder, as plain data."""
    path = Path(f"{name}.ckpt")
    if user := USERS_OF_AN_ENCODER.get(name.rpartition("-v")[0]):
        assert main(f"evaluate {user} --model.encoder {path} --out {scratch}/{name}".split()) == 0
        path = Path(scratch, name)
    found = medanno.load(path, "cpu").predict(QUESTIONS if name.startswith("forms") else IMAGES)
    return [
        {
            "caption": getattr(one, "caption", None),
            "scores": {
                **getattr(one, "scores", {}),
                **{annotation.concept_id: annotation.score for annotation in getattr(one, "annotations", ())},
                **{f"neighbour {near.id}": near.similarity for near in getattr(one, "neighbours", [])[:2]},
            },
        }
        for one in found
    ]


def make_inputs():
    import timm
    import transformers
    from safetensors.torch import save_file
    from tokenizers import Tokenizer, models, pre_tokenizers, trainers

    torch.manual_seed(0)
    draw_data_set(Path("data"), {"train": 16, "valid": 4, "test": 2})
    arguments = {"embed_dim": 8, "depth": 1, "num_heads": 1, "patch_size": 4}
    published = {
        "input_size": [3, 8, 8],
        "mean": [0.5] * 3,
        "std": [0.5] * 3,
        "interpolation": "bilinear",
        "fixed_input_size": True,
    }
    config = {
        "architecture": "vit_tiny_patch16_224",
        "model_args": arguments,
        "num_classes": 0,
        "pretrained_cfg": published,
    }
    Path("vit").mkdir()
    Path("vit/config.json").write_text(json.dumps(config))
    network = timm.create_model(config["architecture"], num_classes=0, img_size=8, **arguments)
    save_file(
        {name: weight.normal_() if weight.dim() > 1 else weight for name, weight in network.state_dict().items()},
        "vit/model.safetensors",
    )
    tokenizer = Tokenizer(models.WordLevel(unk_token="<end>"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.train(
        ["data/train_captions.csv"], trainers.WordLevelTrainer(special_tokens=["<end>"], show_progress=False)
    )
    transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer, pad_token="<end>").save_pretrained("gpt")
    shape = {"n_embd": 8, "n_layer": 1, "n_head": 1, "n_positions": 128, "bos_token_id": 0, "eos_token_id": 0}
    transformers.GPT2LMHeadModel(
        transformers.GPT2Config(vocab_size=tokenizer.get_vocab_size(), **shape)
    ).save_pretrained("gpt")
    save_tiny_vlm("vlm")
    if not (inputs := HERE / "inputs").exists():
        write_form_data(inputs / "form")
        for source, target in zip(sorted(Path("data/images").iterdir())[::9], IMAGES, strict=False):
            shutil.copy(source, HERE / target)
        (inputs / "labels.csv").write_text("ID,CUIs\na,A\nb,B\n")
        tokens = [
            "[PAD]",
            "[UNK]",
            "[CLS]",
            "[SEP]",
            "[MASK]",
            *(mark + letter for mark in ("", "##") for letter in string.ascii_lowercase),
        ]
        transformers.BertTokenizer(vocab={token: n for n, token in enumerate(tokens)}).save_pretrained(
            inputs / "sentences"
        )
        shape = {
            "hidden_size": 8,
            "num_hidden_layers": 1,
            "num_attention_heads": 1,
            "intermediate_size": 8,
            "max_position_embeddings": 64,
        }
        transformers.BertModel(
            transformers.BertConfig(vocab_size=len(tokens), initializer_range=0.3, **shape)
        ).save_pretrained(inputs / "sentences")
    shutil.copytree(inputs, "inputs")


def with_relative_paths(content):
    if isinstance(content, dict):
        return {key: with_relative_paths(value) for key, value in content.items()}
    if isinstance(content, list):
        return list(map(with_relative_paths, content))
    return content.removeprefix(f"{Path.cwd()}/") if isinstance(content, str) else content


def make(name):
    kind = name.rpartition("-v")[0]
    if kind in MEMBERS:
        members = [f"{member}-v{name.rpartition('-v')[2]}.ckpt" for member in MEMBERS[kind]]
        Path(f"{kind}.yaml").write_text(json.dumps({"system": kind.replace("-", "/"), "members": members}))
    assert main([*COMMANDS[kind].split(), "--out", f"run-{name}"]) == 0
    torch.save(with_relative_paths(torch.load(f"run-{name}/model.ckpt")), f"{name}.ckpt")
    shutil.copy(f"{name}.ckpt", HERE)
    (HERE / f"{name}.json").write_text(json.dumps(predictions(name, "used")) + "\n")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        os.environ.update(MEDANNO_CACHE=f"{folder}/cache", WANDB_MODE="disabled")
        make_inputs()
        for stored in HERE.glob("*.ckpt"):
            shutil.copy(stored, ".")
        for name in sys.argv[1:]:
            if not (HERE / f"{name}.json").exists():
                make(name)
