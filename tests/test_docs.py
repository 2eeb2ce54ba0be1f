import argparse
import json
import re
import shlex
import shutil
from importlib import import_module
from pathlib import Path

import pytest
import sentence_transformers
from sentence_transformers import SentenceTransformer

import medanno
from medanno.cli.main import main
from medanno.config.flags import split_flags
from medanno.config.jobs import resolve
from medanno.config.recipes import load_recipe
from medanno.demo.forms import ITEMS, write_form_data
from medanno.encoders import image
from medanno.encoders.pretrained import pretrained_backbone
from medanno.formats.tables.table import write_table
from medanno.models import systems
from tests.formats.sheets import rows_in, save
from tests.support import ROOT, metrics_in

pytestmark = pytest.mark.slow

IMPORTS = """
from dataclasses import dataclass
import torch
from torch.nn.functional import normalize
from medanno.models.concepts.base import ConceptSystem
from medanno.models.images import ImageBatch, Images, OneEncoder
from medanno.predictions import ConceptPrediction
"""


def test_the_architecture_pages_system_works(cli, data, encoder, tmp_path, monkeypatch):
    (code,) = re.findall(r"```python\n(.*?)```", (ROOT / "docs/architecture.md").read_text("utf-8"), re.DOTALL)
    names = {"__name__": __name__}
    exec(IMPORTS + code, names)
    monkeypatch.setitem(systems.SYSTEMS, "concepts/centroids", names["Centroids"])
    (tmp_path / "recipe.yaml").write_text("system: concepts/centroids")
    cli(f"evaluate --config {tmp_path}/recipe.yaml --model.encoder {encoder} --data.root {data} --out {tmp_path}/eval")
    assert medanno.evaluate(tmp_path / "eval", data) == metrics_in(tmp_path / "eval")
    assert metrics_in(tmp_path / "eval")["recall"] > 0.5


PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
# Too long to run here, or in need of a server. Their flags and recipes are checked all the same.
ONLY_PARSED = re.compile(r"--trainer\.devices|wandb://|--wandb\.checkpoints|^medanno (download|reproduce|demo)")
PLACEHOLDERS = {
    "DIR": "data",
    "FILE": "terms.txt",
    "FORM": "form.csv",
    "FORM…": "form.csv",
    "GOLD": "gold.csv",
    "EVAL_A": "runs/a",
    "EVAL_B": "runs/b",
    "RUN/model.ckpt": "runs/a/model.ckpt",
    "…": "",
}


def blocks_of(page, language):
    return re.findall(rf"```(?:{language})\n(.*?)```", page.read_text("utf-8"), re.DOTALL)


def commands_of(page):
    lines = "".join(blocks_of(page, "sh|bash")).replace("\\\n", "").splitlines()
    return [line for line in lines if line.startswith("medanno ")]


def write_chest_sets(root, images):
    """NIH ChestX-ray14, CheXpert and R2Gen's IU X-Ray, as they are downloaded."""
    nih, chexpert, studies = [], {"train": [], "valid": []}, {"train": [], "val": [], "test": []}
    for n, image_file in enumerate(images):
        split = "valid" if n % 4 == 0 else "train"
        paths = f"nih/images_001/images/{n:08}_000.png", f"chexpert/{split}/patient{n}/study1/view1_frontal.jpg", f"iu_xray/images/CXR{n}/0.png"  # fmt: skip
        for path in paths:
            (root / path).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(image_file, root / path)
        nih.append((Path(paths[0]).name, ["No Finding", "Edema|Mass"][n % 2], n // 2, 50, "F"))
        chexpert[split].append((paths[1].replace("chexpert", "CheXpert-v1.0-small"), "Male", 60, ["", "1.0", "-1.0"][n % 3], n % 2))  # fmt: skip
        report = ["The lungs are clear.", "There is a small left effusion."][n % 2]
        studies[["train", "train", "val", "test"][n % 4]].append({"id": f"CXR{n}", "report": report, "image_path": [f"CXR{n}/0.png"]})  # fmt: skip
    write_table(root / "nih/Data_Entry_2017.csv", ["Image Index", "Finding Labels", "Patient ID", "Patient Age", "Patient Gender"], nih)  # fmt: skip
    for split, rows in chexpert.items():
        write_table(root / f"chexpert/{split}.csv", ["Path", "Sex", "Age", "Edema", "No Finding"], rows)
    (root / "iu_xray/annotation.json").write_text(json.dumps(studies))


@pytest.fixture(scope="module")
def users_files(tmp_path_factory, data, encoder):
    """A file for each name that the docs use."""
    root = tmp_path_factory.mktemp("users-files")
    write_form_data(shutil.copytree(data, root / "data"))
    for kind in ("questions", "gold"):
        shutil.copy(root / f"data/{kind}.test.csv", root / f"data/{kind}.dev.csv")
    copies = {
        "terminology.csv": ["terms.txt", "SDTM Terminology.txt"],
        "gold.test.csv": ["gold.csv"],
        "train_concepts.csv": ["train.txt"],
        "valid_concepts.csv": ["valid.txt"],
        "test_concepts.csv": ["theirs.csv"],
        "images/test000a.jpg": ["scan.jpg"],
    }
    for source, targets in copies.items():
        for target in targets:
            shutil.copy(root / "data" / source, root / target)
    (root / "roco").symlink_to(data)
    write_chest_sets(root, sorted(data.rglob("*.jpg"))[:24])
    for name in ("images", "new-images", "test-images", "their-images"):
        (root / name).symlink_to(data / "images")
    headings = ["Variable / Field Name", "Form Name", "Section Header", "Field Type", "Field Label", "Field Annotation"]
    write_table(
        root / "form.csv", headings, [(f"q{n}", "visit", "", "text", item[0], "") for n, item in enumerate(ITEMS)]
    )
    items = [{"linkId": f"q{n}", "type": "string", "text": item[0]} for n, item in enumerate(ITEMS)]
    (root / "form.json").write_text(json.dumps({"resourceType": "Questionnaire", "item": items}))
    shutil.copytree(ROOT / "examples", root / "examples")
    terms = (f"[Term]\nid: HP:000000{n}\nname: {item[2]}\n" for n, item in enumerate(ITEMS))
    (root / "hp.obo").write_text("\n".join(["format-version: 1.2\n", *terms]))
    retired = "id: HP:0000009\nname: Headache\n\n[Term]\nid: HP:0000000\nis_obsolete: true\nreplaced_by: HP:0000009"
    (root / "hp-next.obo").write_text((root / "hp.obo").read_text().replace("id: HP:0000000", retired))
    (root / "2019AB/META").mkdir(parents=True)
    for path in ("MRCONSO.RRF", "2019AB/META/MRCONSO.RRF"):
        (root / path).write_text(
            "".join(
                f"C000000{n}|ENG|P|L1|PF|S1|Y|A{n}||||NCI|PT|C{n}|{item[2]}|0|N||\n" for n, item in enumerate(ITEMS)
            )
        )
    flags = f"--config concepts/nn --model.encoder {encoder} --data.root {data} --out {root}/runs/a"
    assert main(["evaluate", *flags.split()]) == 0
    shutil.copytree(root / "runs/a", root / "runs/b")
    return root


@pytest.mark.parametrize(
    "page",  # test_walk_through.py runs findings.md.
    [page for page in PAGES if (commands_of(page) or page.name == "python.md") and page.name != "findings.md"],
    ids=lambda page: page.name,
)
def test_the_documented_commands_run(page, users_files, encoder, sentence_model, cli, tmp_path, monkeypatch):
    """In the page's order, on generated files, with tiny models in place of pretrained ones."""
    monkeypatch.chdir(shutil.copytree(users_files, tmp_path / "work", symlinks=True))
    monkeypatch.setattr(image, "pretrained_backbone", lambda name, size: pretrained_backbone(str(encoder), None))
    monkeypatch.setattr(
        sentence_transformers,
        "SentenceTransformer",
        lambda name, **options: SentenceTransformer(str(sentence_model), **options),
    )
    if page.name == "running.md":
        shutil.copytree("runs/a", "runs/best")
    for line in commands_of(page):
        words = [PLACEHOLDERS.get(word, word) for word in shlex.split(line, comments=True)[1:]]
        command, *words = [
            str(path) for word in words if word for path in (sorted(Path().glob(word)) if "*" in word else [word])
        ]
        if ONLY_PARSED.search(line):
            import_module(f"medanno.cli.{command}").add_arguments(parser := argparse.ArgumentParser(allow_abbrev=False))
            rest, flags = split_flags(words)
            recipes = getattr(parser.parse_intermixed_args(rest), "config", None) or []
            for recipe in [recipes] if isinstance(recipes, str) else recipes:
                resolve(load_recipe(recipe), flags)
            continue
        if "--out" in words and (out := Path(words[words.index("--out") + 1])).exists():
            shutil.rmtree(out) if out.is_dir() else out.unlink()
        words += ["--trainer.max_epochs", 1] * (command == "train")
        words += ["--model.threshold", 0] * ("--review" in words)  # A random encoder is sure of nothing.
        cli(command, *words)
        assert "--out" not in words or out.exists()
        if "--review" in words:  # Plays the person.
            sheet = Path(words[words.index("--review") + 1])
            save(sheet, [row | {"decision": "accept" * (row["rank"] == "1")} for row in rows_in(sheet)])
    for code in blocks_of(page, "python") if page.name in ("README.md", "python.md") else ():
        exec(code.replace('"DIR"', '"data"'), {})


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)(?:#([^)]*))?\)", page.read_text("utf-8")):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]
