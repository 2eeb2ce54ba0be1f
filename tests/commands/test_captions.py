"""The caption recipes, through the real commands, on a set in which only the image tells the captions apart."""

import shutil

import numpy as np
import pytest
import torch
import transformers
from PIL import Image
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors, trainers

import medanno
from medanno.cli.main import main
from medanno.formats.images.labels import read_captions
from medanno.formats.images.run_files import write_run
from medanno.models.captions.ensemble import CaptionEnsemble
from medanno.predictions import CaptionPrediction
from tests.support import first_gradients, metrics_in, on_ranks, python, rows_of

pytestmark = pytest.mark.slow

CAPTIONS = ["The scan shows a dark cyst.", "The scan shows a grey mass in the left lung.", "Bright bone."]
LSTM = "--model.embedding 16 --model.hidden 32 --model.dropout 0 --model.lr 0.02 --trainer.max_epochs 12"
GPT = "--model.language_model {gpt} --model.lr 0.01 --model.max_length 16 --model.patience null --trainer.max_epochs 20"
GENERATORS = {
    "attention": f"--config captions/attention --model.encoder {{encoder}} --model.image_size 64 {LSTM}",
    "merge": f"--config captions/merge --model.encoder {{encoder}} {LSTM}",
    "prefix": f"--config captions/gpt2-image --model.encoder {{encoder}} --model.prefix_lr 0.01 {GPT}",
    "hinted": f"--config captions/gpt2-image --model.encoder {{encoder}} --model.neighbour_captions 1 --model.concepts true {GPT}",
}


@pytest.fixture(scope="module")
def shades(tmp_path_factory):
    root, random = tmp_path_factory.mktemp("shades"), np.random.default_rng(0)
    for split, count in {"train": 48, "valid": 7, "test": 7}.items():
        kinds = {f"{split}{n}": n % 3 for n in range(count)}
        for id_, kind in kinds.items():
            Image.fromarray((random.random((32, 32)) * 20 + 110 * kind).astype(np.uint8)).save(root / f"{id_}.png")
        write_run(root / f"{split}_captions.csv", "captions", {id_: CAPTIONS[kind] for id_, kind in kinds.items()})
        write_run(
            root / f"{split}_concepts.csv",
            "concepts",
            {id_: [["cyst", "mass", "bone"][kind]] for id_, kind in kinds.items()},
        )
    (root / "cui_mapping.csv").write_text("CUI,Name\ncyst,Cyst\nmass,Grey mass\nbone,Bone\n")
    return root


@pytest.fixture(scope="module")
def text_models(tmp_path_factory):
    """Folders with a tiny GPT-2, GPT-Neo, BART and BERT, all with random weights."""
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer, tokenizer.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        special_tokens=["<end>"], initial_alphabet=pre_tokenizers.ByteLevel.alphabet(), show_progress=False
    )
    tokenizer.train_from_iterator(CAPTIONS, trainer)
    tokenizer.post_processor = processors.TemplateProcessing("<end> $A <end>", special_tokens=[("<end>", 0)])
    tokens = {"vocab_size": tokenizer.get_vocab_size(), "bos_token_id": 0, "eos_token_id": 0}
    bart = {f"{side}_{name}": 2 for side in ("encoder", "decoder") for name in ("layers", "attention_heads", "ffn_dim")}
    torch.manual_seed(0)
    networks = {
        "gpt": transformers.GPT2LMHeadModel(transformers.GPT2Config(n_embd=32, n_layer=1, n_head=2, attn_pdrop=0, embd_pdrop=0, resid_pdrop=0, **tokens)),
        "neo": transformers.GPTNeoForCausalLM(transformers.GPTNeoConfig(hidden_size=32, num_layers=2, num_heads=2, attention_types=[[["global", "local"], 1]], max_position_embeddings=64, **tokens)),
        "bart": transformers.BartForConditionalGeneration(transformers.BartConfig(d_model=8, init_std=1.0, forced_eos_token_id=0, **bart, **tokens)),
        "bert": transformers.BertModel(transformers.BertConfig(hidden_size=8, num_hidden_layers=1, num_attention_heads=2, intermediate_size=8, **tokens)),
    }  # fmt: skip
    folders = {name: tmp_path_factory.mktemp(name) for name in networks}
    for name, network in networks.items():
        network.save_pretrained(folders[name])
        transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer, pad_token="<end>").save_pretrained(
            folders[name]
        )
    return folders


@pytest.fixture(scope="module")
def runs(shades, encoder, text_models, tmp_path_factory):
    """Each kind of checkpoint, made from published models that are gone afterwards."""
    out = tmp_path_factory.mktemp("captions")
    copies = {
        name: shutil.copytree(path, out / "models" / name) for name, path in {**text_models, "encoder": encoder}.items()
    }
    retrieval = {
        "nn": "--config captions/nn --model.encoder {encoder}",
        "consensus": "--config captions/consensus --model.encoder {encoder} --model.k 5",
        "contest": "--config captions/contest --model.encoder {encoder}",
        "summary": "--config captions/nn --model.encoder {encoder} --model.k 2 --model.combine seq2seq --model.summariser {bart}",
        "constant": "--config captions/constant",
    }
    lines = {name: f"train {line}" for name, line in {**GENERATORS, "gpt2": f"--config captions/gpt2 {GPT}"}.items()}
    for name, line in {**lines, **{name: f"evaluate {line}" for name, line in retrieval.items()}}.items():
        assert (
            main(f"{line.format(**copies)} --data.root {shades} --data.batch_size 12 --out {out / name}".split()) == 0
        )
    shutil.rmtree(out / "models")
    return out


def predicted(run, shades, **model):
    return [p.caption for p in medanno.load(run, model=model).predict(sorted(shades.glob("test*.png")))]


@pytest.mark.parametrize("name", [*GENERATORS, "nn", "consensus", "contest"])
def test_each_system_tells_the_images_apart(runs, shades, name):
    assert predicted(runs / name, shades) == list(read_captions(shades / "test_captions.csv").values())
    metrics = medanno.evaluate(runs / name, shades)
    assert metrics["rouge1"] == metrics["bleu_2021"] == 1
    assert max(metrics["shuffled_rouge1"], metrics["baseline_rouge1"]) < 0.8
    assert metrics["distinct"] == 3 / 7


@pytest.mark.parametrize("name", GENERATORS)
def test_batched_equals_one_by_one(runs, shades, name):
    predictor, images = medanno.load(runs / name, model={"beams": 3}), sorted(shades.glob("test*.png"))
    assert [predictor.predict([image])[0].caption for image in images] == predicted(runs / name, shades, beams=3)


@pytest.mark.parametrize(
    ("flags", "text"),
    [("captions/gpt2 --model.packing false", CAPTIONS[1]), ("captions/cp2", "scan show grey mass left lung")],
)
def test_a_blind_model_learns_its_text_and_stops(cli, text_models, flags, text, tmp_path):
    for split in ("train", "test"):
        write_run(tmp_path / f"{split}_captions.csv", "captions", {f"{split}{n}": CAPTIONS[1] for n in range(24)})
    gpt = GPT.format(gpt=text_models["neo" if "cp2" in flags else "gpt"])
    cli(
        f"train --config {flags} {gpt} --model.max_length 30 --data.batch_size 4 --data.root {tmp_path} --out {tmp_path}/run"
    )
    cli(f"evaluate --ckpt {tmp_path}/run --data.root {tmp_path} --out {tmp_path}/eval")
    assert set(read_captions(tmp_path / "eval/predictions.csv").values()) == {text}


def test_every_checkpoint_predicts_offline(runs, shades, tmp_path):
    names = sorted(path.name for path in runs.iterdir())
    script = f"import medanno\nfor name in {names}: print(ascii(medanno.load(name).predict([r'{shades}/test0.png'])[0].caption))"
    shown = python("-c", script, cwd=runs, HF_HUB_OFFLINE=1, HF_HOME=tmp_path, MEDANNO_CACHE=tmp_path).stdout
    assert shown.splitlines() == [ascii(predicted(runs / name, shades)[0]) for name in names]
    assert (
        predicted(runs / "summary", shades)[0]
        == read_captions(runs / "summary/predictions.csv")["test0"]
        != CAPTIONS[0]
    )


def test_one_process_and_two_agree(cli, runs, shades, encoder, text_models, tmp_path):
    names, data = ["attention", "hinted", "contest", "gpt2", "nn"], f"--data.root {shades}"
    training = {
        "merge": GENERATORS["merge"],
        "gpt2": f"--config captions/gpt2 {GPT} --model.block_size 8",
    }
    training = {
        n: f"train {line.format(encoder=encoder, **text_models)} {data} --trainer.max_steps 1"
        for n, line in training.items()
    }
    lines = [f"evaluate --ckpt {runs / name} {data} --data.batch_size 3 --out {tmp_path}/{name}" for name in names]
    on_ranks(2, lines + [f"{line} --data.batch_size 4 --out {tmp_path}/two/{name}" for name, line in training.items()])
    for name in names:
        assert [row["Caption"] for row in rows_of(tmp_path / name / "predictions.csv")] == predicted(
            runs / name, shades
        )
        assert metrics_in(tmp_path / name) == pytest.approx(medanno.evaluate(runs / name, shades), abs=1e-5)
    for name, line in training.items():
        cli(f"{line} --data.batch_size 8 --out {tmp_path}/one/{name}")
        one, two = (first_gradients(tmp_path / run / name) for run in ("one", "two"))
        assert (one - two).norm() < 1e-4 * one.norm()


def test_attention_maps(cli, runs, shades, tmp_path):
    attention = medanno.load(runs / "attention").predict([shades / "test2.png"])[0].attention
    assert (attention.words, attention.maps.shape) == (["Bright", "bone", "."], (3, 2, 2))
    assert attention.maps.sum((1, 2)) == pytest.approx([1, 1, 1])
    cli(
        f"predict --ckpt {runs}/attention {shades}/test2.png --attention {tmp_path} --out {tmp_path}/run.txt --format imageclef-2021"
    )
    assert Image.open(tmp_path / "test2.attention.png").width == 4 * 160
    assert (tmp_path / "run.txt").read_text() == "test2|Bright bone.\n"


@pytest.mark.parametrize(
    ("settings", "captions", "expected"),
    [
        ({}, ["A cyst.", "A mass.", "A mass."], "A mass."),
        ({"on_disagreement": "last"}, ["A cyst.", "A mass.", "Air.", "Blind."], "Blind."),
        ({"on_disagreement": "last"}, ["A cyst.", "A mass.", "Air.", "Air."], "Air."),
        ({"on_disagreement": "last"}, ["Air.", "A mass.", "A mass.", "Air."], "A mass."),
        ({"on_disagreement": "last", "sentences": 2}, ["Air. A cyst.", "A mass. A cyst.", "A cyst. A mass.", "Blind."], "A cyst. A mass."),
        ({"on_disagreement": "last", "sentences": 2}, ["Air.", "A mass.", "A cyst.", "Blind."], "Blind."),
    ],
)  # fmt: skip
def test_ensemble_rules(settings, captions, expected):
    assert (
        CaptionEnsemble(**settings)._join([CaptionPrediction("id", caption) for caption in captions]).caption
        == expected
    )


def test_the_best_member_on_validation_decides(cli, runs, shades, tmp_path):
    members = ", ".join(f"{runs}/{name}/model.ckpt" for name in ("summary", "nn", "constant"))
    (tmp_path / "vote.yaml").write_text(f"system: captions/ensemble\nmembers: [{members}]")
    assert (
        "best member 1" in cli(f"evaluate --config {tmp_path}/vote.yaml --data.root {shades} --out {tmp_path}/eval").err
    )
    assert metrics_in(tmp_path / "eval")["rouge1"] == 1


def test_final_builds_its_bank_from_all_labels(cli, shades, encoder, tmp_path):
    cli(f"evaluate --config captions/nn --final --model.encoder {encoder} --data.root {shades} --out {tmp_path}/eval")
    assert len(medanno.load(tmp_path / "eval").system.bank_captions) == 62


def test_reproduce_writes_table_9_and_reuses_the_concept_encoders(cli, shades, encoder, text_models, tmp_path):
    flags = f"--quick --model.encoder {encoder} --model.image_size 32 --trainer.max_epochs 1 --data.root {shades} --out {tmp_path}"
    cli(f"reproduce concepts --rows cd1 {flags}")
    progress = cli(f"reproduce captions {flags} --model.language_model {text_models['gpt']}").err
    assert "captions-cp14" in progress
    assert "concepts-finetune" not in progress
    assert [row["ID"] for row in rows_of(tmp_path / "table9.csv")][:22] == [f"cp{number}" for number in range(1, 23)]
    assert "cp23" in (tmp_path / "table9.md").read_text()


def test_score_and_bertscore(cli, runs, shades, text_models, tmp_path):
    cli(f"evaluate --ckpt {runs}/constant --data.root {shades} --bertscore {text_models['bert']} --out {tmp_path}/eval")
    line = f"score captions --gold {shades}/test_captions.csv --run {tmp_path}/eval/predictions.csv --bertscore"
    scores, metrics = cli(line, text_models["bert"]).json, metrics_in(tmp_path / "eval")
    assert scores == {key: metrics[key] for key in scores}
    assert {"supported", "concept_f1", "cider_d", "bertscore_recall"} <= scores.keys()
    assert 0 < metrics["bertscore"] == metrics["baseline_bertscore"] < 1


def test_check_gives_caption_statistics(cli, shades):
    facts = cli(f"check {shades}/train_captions.csv --json").json
    assert (facts["words_per_caption"]["min"], facts["words_per_caption"]["max"]) == (2, 10)
    assert facts["commonest_words"][0] == {"word": "the", "uses": 48}
    assert facts["commonest_words_without_stop_words"][0] == {"word": "scan", "uses": 32}
    assert facts["commonest_captions"][0] == {"images": 16, "caption": CAPTIONS[0]}
