"""docs/findings.md, from the table to the server, on drawn images and with a tiny encoder."""

import json
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest
from PIL import Image

import medanno
from medanno.encoders import image
from medanno.encoders.pretrained import pretrained_backbone
from medanno.formats.tables.table import write_table
from tests.serving import post, serving
from tests.support import ROOT, metrics_in, read_cases, rows_of
from tests.test_docs import blocks_of

pytestmark = pytest.mark.slow

PAGE = ROOT / "docs/findings.md"


@pytest.fixture(autouse=True)
def lab(data, encoder, tmp_path, monkeypatch):
    """Ultrasound and MR stand for the two findings, so CT is normal."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("ORT_DISABLE_TELEMETRY", "1")
    monkeypatch.setattr(image, "pretrained_backbone", lambda name, size: pretrained_backbone(str(encoder), size))
    Path("images").mkdir()
    for path in data.glob("images/*"):
        Image.open(path).save(f"images/{path.stem}.png")
    cases = read_cases(data / "metadata.csv")
    rows = [
        (row["ID"], cases[row["ID"]], split, int(":us" in row["CUIs"]), int(":mr" in row["CUIs"]))
        for split in ("train", "valid", "test")
        for row in rows_of(data / f"{split}_concepts.csv")
    ]
    write_table(Path("findings.csv"), blocks_of(PAGE, "csv")[0].splitlines()[0].split(","), rows)
    shutil.copy(f"images/{next(row[0] for row in reversed(rows) if row[3])}.png", "scan.png")


def test_from_the_table_through_folds_to_the_server(cli, tmp_path):
    lines = "".join(blocks_of(PAGE, "sh")).replace("\\\n", "").splitlines()
    train, evaluate, export, serve, curl = map(shlex.split, lines)
    cli(*train[1:], "--model.lr", 0.03, "--trainer.max_epochs", 10)  # An epoch has a single step here.
    assert len(rows_of(tmp_path / "runs/findings/per_fold.csv")) == 5
    cli(*evaluate[1:])
    assert metrics_in(tmp_path / "eval")["macro_recall"] >= 0.85
    normal = {row["ID"] for row in rows_of(tmp_path / "findings.csv") if row["Edema"] == row["Mass"] == "0"}
    for path in ("eval/predictions.csv", "runs/findings/out_of_fold.csv"):
        flagged = [bool(row["CUIs"]) for row in rows_of(tmp_path / path) if row["ID"] in normal]
        assert sum(flagged) < len(flagged) / 2

    cli(*export[1:])
    exec(blocks_of(PAGE, "python")[0], exported := {})
    assert list(exported["found"]) == ["Edema"]

    assert serve[1] == "examples/serve.py"
    with serving(serve[2:], tmp_path) as url:
        if shutil.which("curl"):
            words = [word.replace("http://127.0.0.1:8000", url) for word in curl]
            answer = json.loads(subprocess.run([*words, "--noproxy", "*"], capture_output=True, check=True).stdout)
        else:
            answer = post(url, data=Path("scan.png").read_bytes()).json()
    assert answer["concepts"] == ["Edema"]
    assert list(answer["probabilities"].values()) == pytest.approx(exported["probabilities"], abs=1e-4)


def test_with_your_own_trainer(cli):
    exec(blocks_of(PAGE, "python")[1], script := {})
    assert script["trainer"].callback_metrics["test_macro_auroc"] > 0.9
    assert medanno.load("own.ckpt").system.thresholds == script["model"].thresholds
    cli("export own.ckpt --out findings.onnx")
    exec(blocks_of(PAGE, "python")[0], exported := {})
    assert set(exported["found"]) == set(medanno.load("own.ckpt").predict("scan.png")[0].concepts)
