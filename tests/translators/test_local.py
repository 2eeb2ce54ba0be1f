import io
import json

import pytest
import sentencepiece
import torch
from transformers import MarianConfig, MarianMTModel, MarianTokenizer

from medanno.cache.translations import cached_translations
from medanno.errors import InputError
from medanno.formats.digests import content_digest
from medanno.translators import load_translator, seq2seq

TEXTS = ["haben sie heute oft schmerzen", "alter", "wie oft"]


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("MEDANNO_CACHE", str(tmp_path / "cache"))


def save_marian(folder, seed):
    """A random model laid out as opus-mt is. Returns its translations of TEXTS, made one by one."""
    folder.mkdir(exist_ok=True)
    pieces = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(TEXTS), model_writer=pieces, model_type="char", minloglevel=2, num_threads=1
    )
    letters = ["</s>", "<unk>", "<pad>", "▁", *"abcdefghijklmnopqrstuvwxyz"]
    (folder / "source.spm").write_bytes(pieces.getvalue())
    (folder / "vocab.json").write_text(json.dumps({letter: index for index, letter in enumerate(letters)}))
    tokenizer = MarianTokenizer(*(str(folder / name) for name in ("source.spm", "source.spm", "vocab.json")))
    sizes = {"layers": 1, "attention_heads": 1, "ffn_dim": 8}
    config = MarianConfig(
        vocab_size=len(letters),
        d_model=8,
        max_position_embeddings=16,
        init_std=1.0,
        pad_token_id=2,
        decoder_start_token_id=2,
        **{f"{side}_{name}": size for side in ("encoder", "decoder") for name, size in sizes.items()},
    )
    torch.manual_seed(seed)
    model = MarianMTModel(config).eval()
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    inputs = [tokenizer(text, return_tensors="pt", truncation=True, max_length=16) for text in TEXTS]
    return [tokenizer.decode(model.generate(**one, max_length=16)[0], skip_special_tokens=True) for one in inputs]


def test_a_model_translates_in_batches_as_it_does_one_by_one(tmp_path, monkeypatch):
    folder = tmp_path / "model"
    first = save_marian(folder, seed=0)
    translator = load_translator(str(folder))
    translator.check()
    assert translator.translate(TEXTS, "de") == first
    second = save_marian(folder, seed=1)
    assert second != first and len(set(first + second)) > 2
    assert translator.translate(TEXTS, "de") == second
    monkeypatch.setattr(seq2seq, "_load", lambda *_: pytest.fail("Cached texts need no model."))
    assert translator.translate(TEXTS[::-1], "de") == second[::-1]


@pytest.mark.parametrize(
    "sentences",
    [
        ["Haben Sie Schmerzen, z. B. im Rücken bzw. Nacken?", "Wenn ja, seit wann?"],
        ["Ich bin müde.", "Ich schlafe schlecht.", "Bitte ggf. Dr. Meier fragen"],
        ["1. Blutungen vor der 28. SSW (ca. 2.5 ml)"],
        ["Syst. Blutdruck in Ruhe"],
        ["V.a. Pneumonie li. Unterlappen"],
        ["Höchste gemessene Temp. in der Nacht"],
        ["您头痛吗？", "请说明。"],
    ],
)
def test_a_text_is_translated_sentence_by_sentence(sentences, monkeypatch):
    text = " ".join(sentences)
    if len(sentences) > 1:  # What an earlier release made of the whole text is not served.
        cached_translations("owner/model", "de", [text], lambda _: [{text: "Only the last sentence."}])
    monkeypatch.setattr(seq2seq.Seq2Seq, "_generate", lambda _, name, texts: [{own: f"<{own}>" for own in texts}])
    assert seq2seq.Seq2Seq("owner/model").translate([text], "de") == [" ".join(f"<{own}>" for own in sentences)]


def test_a_folders_digest_covers_its_subfolders_but_not_hidden_ones(tmp_path):
    digests = []
    for name, content in [("config.json", "a"), ("2_Dense/w", "a"), ("2_Dense/w", "bb"), (".git/index", "a")]:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(content)
        digests.append(content_digest(tmp_path))
    assert len(set(digests)) == 3 and digests[2] == digests[3]


def test_opus_mt_picks_a_model_for_the_language():
    translator = load_translator("opus-mt")
    translator.check()
    assert translator.model_name("de-CH") == "Helsinki-NLP/opus-mt-de-en"
    assert translator.model_name("pt-br") == "Helsinki-NLP/opus-mt-ROMANCE-en"
    assert translator.model_name("hr") == translator.model_name("sl") == "Helsinki-NLP/opus-mt-zls-en"
    with pytest.raises(InputError, match=r"Set --data\.language"):
        translator.translate(["Alter"])


def test_translators_that_cannot_be_had(tmp_path):
    with pytest.raises(InputError, match="Did you mean deepl"):
        load_translator("deeple")
    with pytest.raises(InputError, match="cannot be loaded"):
        load_translator(str(tmp_path)).check()
    with pytest.raises(InputError, match=r"absent\.csv: cannot be read"):
        load_translator(str(tmp_path / "absent.csv")).check()


def test_ready_translations(tmp_path):
    path = tmp_path / "ready.csv"
    path.write_text("language;text;translation\nsv;Gift;Married\nde;Gift;Poison\n;Wie  oft?;How often?\nde;Alter;\n")
    translator = load_translator(str(path))
    assert translator.translate(["Wie oft?", "Gift"], "de") == ["How often?", "Poison"]
    with pytest.raises(InputError, match="lines 2 and 3: translate 'Gift' in different ways"):
        translator.translate(["Gift"])
    with pytest.raises(InputError, match=r"lacks 1 translation.*'Alter'"):
        translator.translate(["Gift", "Alter"], "de")
