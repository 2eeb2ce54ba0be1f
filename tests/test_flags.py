import re

import pytest

from medanno.cli.main import run
from medanno.config.recipes import load_recipe


@pytest.mark.parametrize(
    ("line", "meant"),
    [
        ("trian", "train"),
        ("train --resum", "--resume"),
        ("train --modle.lr=1", "--model.lr"),
        ("train --config concepts/taggr", "concepts/tagger"),
    ],
)
def test_a_slip_of_the_finger_gets_a_suggestion(cli, line, meant):
    assert f"Did you mean {meant}?" in cli(line, code=2).err


def test_list_flags_explains_only_flags_that_work(cli):
    text = " ".join(cli("train --config concepts/tagger --list_flags").out.split())
    assert "--model.dropout DROPOUT Dropout before each dense layer." in text
    assert "CONFIG" not in text


def test_a_pasted_recipe_with_tabs_reads_like_a_clean_one(tmp_path):
    (tmp_path / "own.yaml").write_bytes(
        "```yaml\r\nbase:\xa0concepts/tagger\r\nmodel:\r\n\tlr: 0.5\r\n```\r\n".encode()
    )
    assert load_recipe(str(tmp_path / "own.yaml"))["model"] == {"lr": 0.5}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("base: concepts/knn\nmodel: {k: 1}\nmodel: {max_k: 2}", "line 3: is not valid YAML (model stands twice"),
        ("name: 2024-13-45", "not valid YAML"),
        ("a: " + "[" * 5000, "not valid YAML"),
    ],
    ids=["repeated key", "date", "nesting"],
)
def test_a_recipe_that_yaml_would_misread_or_crash_on(cli, tmp_path, text, message):
    (tmp_path / "recipe.yaml").write_text(text)
    assert message in cli(f"evaluate --config {tmp_path}/recipe.yaml --print_config", code=2).err


def test_help_lists_the_recipes(capsys):
    with pytest.raises(SystemExit):
        run(["train", "--help"])
    assert re.search(r"^  concepts/best +recommended", capsys.readouterr().out, re.MULTILINE)
