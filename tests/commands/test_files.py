"""The commands that only read and write files."""

import re

import pytest

from medanno.cli.main import COMMANDS
from tests.support import python, shared


@pytest.fixture
def runs(tmp_path):
    for name, text in {"a": "ID,CUIs\nx,C1;C2\ny,\n", "b": "y|C9\nx|c2;C3\n", "c": "x\tC2;C3;C4\ny\n"}.items():
        (tmp_path / name).write_text(text)
    return " ".join(str(tmp_path / name) for name in "abc")


@pytest.mark.parametrize(
    ("rule", "rows"),
    [("--rule union", "x,C2;C3;C1;C4\ny,C9\n"), ("--rule intersection", "x,C2\ny,\n"), ("--votes 2", "x,C2;C3\ny,\n")],
)
def test_combine(cli, runs, rule, rows, tmp_path):
    cli(f"combine {runs} {rule} --out {tmp_path}/joined.csv")
    assert (tmp_path / "joined.csv").read_text() == f"ID,CUIs\n{rows}"


def test_runs_must_list_the_same_images(cli, runs, tmp_path):
    (tmp_path / "c").write_text("x\tC2\nz\tC1\n")
    assert "lacks 1 id(s)" in cli(f"combine {runs} --votes 2 --out {tmp_path}/joined.csv", code=2).err
    assert "not in" in cli(f"score concepts --gold {tmp_path}/a --run {tmp_path}/c", code=2).err


def test_the_secondary_gold_is_found_beside_the_gold(cli, tmp_path):
    for name, concepts in {"gold": "C1;C2", "gold_manual": "C0040405", "run": "C1;C0040405"}.items():
        (tmp_path / f"{name}.csv").write_text(f"ID,CUIs\nx,{concepts}\n")
    scores = cli(f"score concepts --gold {tmp_path}/gold.csv --run {tmp_path}/run.csv").json
    assert (scores["f1"], scores["secondary_f1"]) == (0.5, 1)


@pytest.mark.parametrize(("row", "phrase"), [("x|C1;", "stray ;"), ("x|C1;c1", "repeated"), ("x|C1|C2", "third field")])
def test_check_applies_the_organisers_rules(cli, row, phrase, tmp_path):
    (tmp_path / "ids.txt").write_text("x.jpg\n")
    (tmp_path / "run.txt").write_text(row)
    assert phrase in cli(f"check {tmp_path}/run.txt --ids {tmp_path}/ids.txt", code=2).err


def test_check_counts_concepts(cli, tmp_path):
    (tmp_path / "labels.csv").write_text("ID,CUIs\na,C1;C2;C3\nb,C2\nc,C2;C3\n")
    (tmp_path / "cui_mapping.csv").write_text("CUI,Name\nC2,Chest\n")
    facts = cli(f"check {tmp_path}/labels.csv --json").json
    assert (facts["images"], facts["concepts"], facts["concepts_seen_once"]) == (3, 3, 1)
    assert facts["concepts_per_image"] == {"min": 1, "mean": 2, "max": 3, "histogram": {"1": 1, "2": 1, "3": 1}}
    assert "C2  Chest  3" in cli(f"check {tmp_path}/labels.csv").out


@pytest.mark.slow
def test_check_finds_vqameds_published_counts_and_its_near_copies(cli):
    facts = cli(f"check {shared('data/images/vqamed2019')} --json").json
    assert (facts["images"], facts["concepts"]["concepts"]) == (2631, 1293)
    assert facts["concepts"]["splits"]["valid"]["images_with_a_case_in_train"] == 176
    assert facts["concepts"]["splits"]["test"]["concept_uses_seen_in_train"] == 0.865
    leaks = facts["leaks"]
    copies = [pair["id"] for splits in leaks.values() for pair in splits["pairs"] if pair["kind"] == "near_copy"]
    assert copies == ["synpic48021", "synpic48065", "synpic52596"]
    assert (leaks["valid_in_train"]["shared_case"], leaks["test_in_train"]["shared_case"]) == (176, 0)


HELP_OF_EACH = """
from contextlib import suppress
from medanno.cli.main import COMMANDS, main
for command in COMMANDS:
    with suppress(SystemExit):
        main([command, "--help"])
"""


def output_without_torch(*arguments):
    done = python("-X", "importtime", *arguments)
    modules = {entry.rpartition("|")[2].strip() for entry in done.stderr.splitlines()}
    assert "medanno.errors" in modules
    assert "torch" not in modules
    return done.stdout


def test_no_help_imports_torch():
    assert re.findall(r"usage: medanno (\S+)", output_without_torch("-c", HELP_OF_EACH)) == list(COMMANDS)
    assert "COMMAND" in output_without_torch("-m", "medanno", "--help")
    for command in ("train", "evaluate"):
        assert output_without_torch(f"{command}.py", "--help").startswith(f"usage: medanno {command}")


@pytest.mark.parametrize("line", ["check {a}", "score concepts --gold {a} --run {a}"])
def test_light_commands_import_no_torch(line, runs):
    assert output_without_torch("-m", "medanno", *line.format(a=runs.split()[0]).split())
