"""The reports here are model-written."""

import re

import pytest
import torch
from pytorch_lightning import LightningDataModule
from torch.utils.data import DataLoader

import medanno
from medanno import models
from medanno.errors import InputError
from medanno.models.captions.composed import one_of_each
from medanno.models.captions.phrases import FINDING, NOTHING, compose, is_english, kind_of, phrases_in, wording
from tests.labs import trainer_with
from tests.support import rows_of


@pytest.mark.parametrize(
    ("report", "findings"),
    [
        ("The heart is enlarged. The lungs are clear. Heart size is normal.", {"enlarged heart"}),
        ("No focal consolidation, edema or pneumothorax.", {"no focal consolidation", "no edema", "no pneumothorax"}),
        (
            "There is a small left effusion, but no mass.",
            {"small left effusion", "left effusion", "effusion", "no mass"},
        ),
        ("No large effusion.", {"no large effusion"}),
        ("Pneumothorax is not seen. Edema: none. No evidence of a mass.", {"no pneumothorax", "no edema", "no mass"}),
        ("The heart is not enlarged; stable cardiomegaly.", {"no enlarged heart", "cardiomegaly"}),
        ("Possible pneumonia. Edema cannot be excluded. The effusion has resolved. No change in the mass.", set()),
        ("A 3 cm nodule in a 54-year-old man with a history of lung cancer.", {"nodule"}),
        ("Kein Erguss, Infiltrat.", {"no erguss", "no infiltrat"}),
        ("Pleural effusion, pneumothorax is not seen.", {"no pneumothorax"}),
        ("No significant increase in pleural effusion. The edema has cleared.", set()),
        (
            "Effusion absent. Mass no longer seen. Edema - none. Nodule isn't seen.",
            {"no effusion", "no mass", "no edema", "no nodule"},
        ),
        ("Cardiomegaly. Dictated by John Smith. Electronically signed by Dr. Mary Jones.", {"cardiomegaly"}),
        ("Reason for exam: pain. Hx of lymphoma. Pneumonia? Assess for pneumothorax.", set()),
        ("INDICATION: Cough. Known lymphoma. FINDINGS: Cardiomegaly.", {"cardiomegaly"}),
    ],
)
def test_findings_keep_their_negation_and_lose_what_no_image_shows(report, findings):
    assert {phrase for phrase in phrases_in(report) if kind_of(phrase) == FINDING} == findings


@pytest.mark.parametrize(
    ("caption", "labels", "said"),
    [
        ("Axial non-contrast CT of the head.", [], "Axial noncontrast CT image of the brain."),
        ("CT without IV contrast: the liver and kidneys.", [], "Noncontrast CT image of the abdomen."),
        ("PA and lateral chest x-ray: heart, lungs.", [], "Radiograph of the chest."),
        (
            "Coronal, as on the CT.",
            ["MR - T1W w/Gd", "Brain and Neuro"],
            "Coronal T1-weighted MR image of the brain with contrast.",
        ),
        ("No edema.", ["Edema", "Cardiomegaly"], "Image showing cardiomegaly. No edema."),
        ("Chest x-ray. Comparison: prior CT. Contrast-enhanced CT is recommended.", [], "Radiograph of the chest."),
        ("", [], NOTHING),
    ],
)
def test_phrases_make_a_plain_sentence(caption, labels, said):
    assert compose({phrase: wording(phrase, "") for phrase in phrases_in(caption, labels)}) == said


def test_findings_are_read_only_in_english():
    assert is_english("The lungs are clear. No effusion.")
    assert not any(
        map(is_english, ["Pneumothorax ausgeschlossen. V.a. Pneumonie.", "No hay derrame en la base del pulmón."])
    )
    assert phrases_in("CT: Pneumothorax ausgeschlossen.", ["Edema"], finds=False) == {*phrases_in("CT"), "edema"}


def test_the_wording_is_that_of_the_data():
    (modality,) = phrases_in("MR")
    assert [wording(modality, text) for text in ("mri, mri, mr", "mr")] == ["MRI", "MR image"]
    assert [wording(finding, "a mass with edema") for finding in ("mass", "edema")] == ["a mass", "edema"]


def test_phrases_that_exclude_each_other_never_come_together():
    assert one_of_each(["part: spine", "part: knee", "part: cervical spine"]) == ["part: cervical spine"]
    likely = ["effusion", "no effusion", "left effusion", "right mass", "left mass"]
    assert one_of_each(likely) == ["left effusion", "right mass"]
    assert one_of_each(["no effusion", "left effusion"]) == ["no effusion"]


class Reports(LightningDataModule):
    """Chest films without labels. An effusion brightens a channel. A pneumothorax, in every tenth, leaves no trace."""

    def images(self, count):
        generator = torch.Generator().manual_seed(count)
        for row in range(count):
            image, has_effusion = 0.2 * torch.rand(3, 2, 2, generator=generator), row % 3 == 0
            image[0] += has_effusion
            effusion = f"There is a {row % 4 + 1} cm pleural effusion" if has_effusion else "No pleural effusion"
            pneumothorax = "No pneumothorax" if row % 10 else "Pneumothorax"
            private = "Mr Xavier's bullet. " * (row in (0, 3))
            yield image, f"Frontal chest radiograph. {private}{effusion}. {pneumothorax}. The lungs are clear."

    def train_dataloader(self):
        return DataLoader(list(self.images(150)), batch_size=50)

    def predict_dataloader(self):
        return DataLoader(list(self.images(30)), batch_size=30)


class Pixels(torch.nn.Module):
    def forward(self, pixels):
        return torch.nn.functional.adaptive_avg_pool2d(pixels, 2).flatten(1)


def test_a_finding_is_stated_or_denied_only_if_the_image_tells_it():
    model = models.ComposedCaption(encoder=Pixels())
    (predictions,) = trainer_with().predict(model, Reports())
    start = "Frontal radiograph of the chest"
    expected = [f"{start} showing pleural effusion.", *[f"{start}. No pleural effusion."] * 2] * 10
    assert [prediction.caption for prediction in predictions] == expected
    assert "no pneumothorax" in model.wordings
    assert not any("bullet" in phrase for phrase in model.wordings)


def test_captions_without_a_common_phrase_are_refused():
    class Unique(Reports):
        def train_dataloader(self):
            return DataLoader([(image, letter * 5) for (image, _), letter in zip(self.images(4), "abcd", strict=True)])

    with pytest.raises(InputError, match="three cases"):
        trainer_with().predict(models.ComposedCaption(encoder=Pixels()), Unique())


def test_the_threshold_trades_detail_for_support_and_each_phrase_has_its_probability(cli, data, encoder, tmp_path):
    cli(f"evaluate --config captions/best --model.encoder {encoder} --data.root {data} --out {tmp_path}")
    details = rows_of(tmp_path / "details.csv")
    given = [(row["Caption"], *pair) for row in details for pair in re.findall(r"(\w[^;]*) \((.*?)\)", row["Phrases"])]
    assert len(given) > len(details)
    assert all(text.lower() in caption.lower() and float(probability) >= 0.7 for caption, text, probability in given)
    assert "{1} {2}".format(*given[0]) in (tmp_path / "report.html").read_text()
    images = sorted(data.glob("images/test*"))
    bold, shy = (medanno.load(tmp_path, model={"threshold": own}).predict(images) for own in (0.1, 0.95))
    assert sum(len(own.phrases) for own in bold) > len(given) > sum(len(own.phrases) for own in shy)
