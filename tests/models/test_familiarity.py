import shutil

import numpy as np
import pytest
import torch
from PIL import Image
from torch.utils.data import DataLoader

import medanno
from medanno import models
from medanno.config.flags import Flags
from medanno.config.jobs import resolve
from medanno.config.recipes import load_recipe, recipe_names
from medanno.formats.images.folder import ImageSample
from medanno.formats.images.run_files import NO_ANSWER
from medanno.metrics.concepts import concept_scores
from medanno.models.familiarity import distances, fit_familiar
from medanno.predictions import ConceptPrediction
from tests.labs import FINDINGS, LabData, Net, Scans, loader, trainer_with
from tests.support import rows_of


def test_the_limit_holds_unseen_vectors_of_the_same_kind_and_no_others():
    generator = torch.Generator().manual_seed(0)
    mixing = torch.randn(2, 6, 64, generator=generator)

    def drawn(count, kind=0):
        return torch.randn(count, 6, generator=generator) @ mixing[kind] + torch.randn(count, 64, generator=generator)

    twins = drawn(150).repeat(2, 1)  # Were a twin not left out with its case, the limit would be far too tight.
    familiar = fit_familiar(twins, list(map(str, range(150))) * 2)
    assert (distances(familiar, drawn(1000)) <= familiar["limit"]).float().mean() > 0.99
    assert (distances(familiar, drawn(100, kind=1)) > familiar["limit"]).float().mean() > 0.9
    other_site = drawn(20, kind=1)
    widened = fit_familiar(twins, list(map(str, range(150))) * 2, other_site)
    assert (distances(widened, other_site) <= widened["limit"]).all()


def own_images():
    """A scan, and something that is like none."""
    return DataLoader([Scans("test").images[0], -torch.ones(3, 8, 8)], 2)


@pytest.mark.parametrize("finetune", [0.0, 1.0])
def test_a_tagger_tells_from_a_users_own_loaders(finetune, tmp_path):
    model = models.Tagger(encoder=Net(), vocabulary=FINDINGS, finetune=finetune, lr=0.1)
    (trainer := trainer_with(max_epochs=2)).fit(model, loader("train"), loader("valid"))
    trainer.save_checkpoint(path := tmp_path / "model.ckpt")
    ((scan, strange),) = trainer.predict(model, own_images())
    assert (scan.is_familiar, strange.is_familiar, strange.is_withheld) == (True, False, False)
    assert strange.probabilities
    wary = models.Tagger.load_from_checkpoint(path, encoder=Net(), abstain=True)
    ((same, withheld),) = trainer.predict(wary, own_images())
    assert same.concepts == scan.concepts == ["Mass"]
    assert withheld.is_withheld and not withheld.concepts and not withheld.probabilities


def test_an_ensemble_abstains_if_a_member_does():
    for abstain in (True, None):
        members = [models.NeighbourConcepts(encoder=Net(), k=1, abstain=abstain), models.FrequentConcepts()]
        model = models.ConceptEnsemble(members=members, rule="union", vocabulary=FINDINGS)
        trainer_with().test(model, LabData(), verbose=False)
        ((scan, strange),) = trainer_with().predict(model, own_images())
        assert (scan.is_familiar, strange.is_familiar, bool(strange.concepts)) == (True, False, not abstain)


def test_our_recipes_abstain_and_the_papers_do_not():
    jobs = {
        name: resolve(load_recipe(name), Flags())
        for name in recipe_names()
        if name.startswith(("concepts/", "captions/"))
    }
    abstaining = {name for name, job in jobs.items() if any(part.model["abstain"] for part in job.walk())}
    assert abstaining == {
        *(f"concepts/{name}" for name in ("best", "knn", "strong")),
        *(f"captions/{name}" for name in ("best", "cautious", "consensus", "gpt2-image", "vlm")),
    }


def test_no_answer_is_not_scored_as_normal():
    normal, empty = ImageSample("a", concepts=(), marked=("Mass",)), ConceptPrediction("a", {})
    scores = [concept_scores([normal], [own.scored_concepts]) for own in (empty, empty.withheld())]
    assert [(own["f1"], own["normal_flagged"]) for own in scores] == [(1, 0), (0, 1)]


@pytest.fixture(scope="module")
def inputs(data, tmp_path_factory):
    folder = tmp_path_factory.mktemp("inputs")
    shutil.copy(data / "images/test000a.jpg", folder / "scan.jpg")
    Image.fromarray(np.random.default_rng(0).integers(0, 255, (4, 4, 3), dtype=np.uint8)).save(folder / "strange.png")
    return folder


@pytest.mark.parametrize(("task", "column"), [("concepts", "CUIs"), ("captions", "Caption")])
def test_a_strange_image_is_left_empty_marked_and_counted(cli, data, encoder, inputs, tmp_path, task, column):
    cli(f"evaluate --config {task}/best --model.encoder {encoder} --data.root {data} --out {tmp_path}/run")
    predict = f"predict --ckpt {tmp_path}/run {inputs} --overwrite --out {tmp_path}/out.csv"
    result = cli(f"{predict} --details {tmp_path}/details.csv")
    assert "1 of them" in result.out and "strange" in result.out
    for name in ("out", "details"):
        assert {row["ID"]: row["Note"] for row in rows_of(tmp_path / f"{name}.csv")} == {
            "scan": "",
            "strange": NO_ANSWER,
        }
    assert [bool(row[column]) for row in rows_of(tmp_path / "out.csv")] == [True, False]
    assert [own.is_familiar for own in medanno.load(tmp_path / "run").predict(sorted(inputs.iterdir()))] == [
        True,
        False,
    ]
    cli(f"{predict} --format imageclef-2021")
    assert all(line.partition("|")[2] for line in (tmp_path / "out.csv").read_text().splitlines())
    cli(f"{predict} --model.abstain false")
    assert [[*row] for row in rows_of(tmp_path / "out.csv") if row[column]] == [["ID", column]] * 2
    if task == "concepts":
        cli(f"{predict} --probabilities {tmp_path}/all.csv")
        assert set(rows_of(tmp_path / "all.csv")[1].values()) == {"strange", ""}
        (tmp_path / "studies.csv").write_text("ID,Case\nscan,first\nstrange,second\n")
        cli(f"{predict} --data.cases {tmp_path}/studies.csv --pool Case")
        assert [row["Note"] for row in rows_of(tmp_path / "out.csv")] == ["", NO_ANSWER]


def test_score_and_combine_keep_no_answer_apart_from_normal(cli, tmp_path):
    (tmp_path / "gold.csv").write_text("ID,Mass,Edema\na,1,0\nb,0,0\nc,0,0\n")
    (tmp_path / "wary.csv").write_text(f"ID,CUIs,Note\na,,{NO_ANSWER}\nb,,{NO_ANSWER}\nc,,\n")
    (tmp_path / "bold.csv").write_text("ID,CUIs\na,Mass\nb,\nc,\n")
    cli(f"combine {tmp_path}/wary.csv {tmp_path}/bold.csv --rule union --out {tmp_path}/both.csv")
    assert [[*row.values()] for row in rows_of(tmp_path / "both.csv")] == [
        ["a", "Mass", ""],
        ["b", "", NO_ANSWER],
        ["c", "", ""],
    ]
    scores = [
        cli(f"score concepts --gold {tmp_path}/gold.csv --run {tmp_path}/{name}.csv").json["f1"]
        for name in ("wary", "bold")
    ]
    assert scores == pytest.approx([1 / 3, 1])
