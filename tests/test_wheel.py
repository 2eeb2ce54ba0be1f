import os
import shutil
import site
import subprocess

import pytest

from tests.support import ROOT, metrics_in, python, rows_of

pytestmark = pytest.mark.slow

LITTER = shutil.ignore_patterns(".*", "__pycache__", "build", "*.egg-info", "medanno-demo*")


def installed_files(folder):
    return {path.relative_to(folder): path.read_bytes() for path in (folder / "medanno").rglob("*") if path.is_file()}


def test_a_wheel_and_a_git_install_run_the_demo_outside_the_checkout(sentence_model, tmp_path):
    source, installed, work = tmp_path / "source", tmp_path / "installed", tmp_path / "work"
    shutil.copytree(
        ROOT,
        source,
        symlinks=True,
        ignore=lambda folder, names: LITTER(folder, names) | ({"runs"} if folder == str(ROOT) else set()),
    )
    for words in ("init -q", "add .", "-c user.name=test -c user.email=test@example.invalid commit -qm all"):
        subprocess.run(["git", *words.split()], cwd=source, check=True)
    install = ("-m", "pip", "install", "--no-deps", "--no-build-isolation", "--no-compile", "--target")
    python(*install, tmp_path / "from-git", f"git+{source.as_uri()}")
    python("-m", "pip", "wheel", "--no-deps", "--no-build-isolation", "--wheel-dir", tmp_path, source)
    python(*install, installed, *tmp_path.glob("*.whl"))
    assert installed_files(installed) == installed_files(tmp_path / "from-git")
    modules = {path.relative_to(source) for path in source.glob("medanno/*/**/*.py")}
    assert modules <= installed_files(installed).keys()
    shutil.rmtree(source)
    (work / "models").mkdir(parents=True)
    (work / "models/__init__.py").write_text("raise ImportError('the user has a package of this name too')")

    # -S keeps the editable install out, which would fill any gap in the wheel from the checkout.
    path = os.pathsep.join([str(installed), *site.getsitepackages()])
    shown = python("-S", "-m", "medanno", "demo", cwd=work, PYTHONPATH=path, HF_HUB_OFFLINE=1).stdout
    assert "data is generated" in shown
    metrics = metrics_in(work / "medanno-demo/concepts")
    assert metrics_in(work / "medanno-demo/captions")["rouge1"] > 0.9
    assert metrics_in(work / "medanno-demo/forms")["recall"] > 0.5
    assert metrics["f1"] > 0.8 > 0.5 > metrics["baseline_f1"]

    (work / "terms.csv").write_text("concept_id,name\nX:1,Hypertension\nX:2,Blood pressure\nX:3,Thrombosis\n")
    (work / "form.txt").write_text("Bluthochdruck\n")
    line = f"predict --config forms/fast --model.encoder {sentence_model} --model.glossary [] --model.top_k 1"
    line += " --data.terminology terms.csv --data.language de form.txt --out run.csv"
    python("-S", "-m", "medanno", *line.split(), cwd=work, PYTHONPATH=path, HF_HUB_OFFLINE=1)
    assert [row["name"] for row in rows_of(work / "run.csv")] == ["Hypertension"]
