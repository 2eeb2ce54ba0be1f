"""A user's own network, loss, optimiser and augmentation, and the `state_dict`."""

import copy
import sys
from functools import partial

import pytest
import torch
from pytorch_lightning import seed_everything
from pytorch_lightning.callbacks import BaseFinetuning, EMAWeightAveraging, ModelCheckpoint, StochasticWeightAveraging
from pytorch_lightning.cli import LightningCLI
from torch import nn

import medanno
from medanno.datamodules import FormData, ImageData
from medanno.encoders.image import load_image_encoder
from medanno.models import AttentionCaptioner, ConceptEnsemble, NeighbourConcepts, SupCon, Tagger
from medanno.precision import require_float64
from tests.labs import FINDINGS, LabData, Net, Scans, captioned, loader, trainer_with

IMAGES = Scans("test").images


def tagger_of(**options):
    return Tagger(**{"encoder": Net(), "vocabulary": FINDINGS, "lr": 0.1, **options})


def fitted(model, **options):
    (trainer := trainer_with(**options)).fit(model, loader("train"), loader("valid"))
    return trainer


def is_right(model):
    return model.eval()(IMAGES).argmax(1).tolist() == Scans("test").kinds.tolist()


def test_a_new_tagger_is_a_plain_module():
    model, train = tagger_of(finetune=1.0), Scans("train")
    optimiser = torch.optim.Adam(model.parameters(), 0.05)
    assert {*model.encoder.parameters()} < {*model.parameters()}
    for _ in range(30):
        optimiser.zero_grad()
        nn.functional.binary_cross_entropy_with_logits(model(train.images), train.labels).backward()
        optimiser.step()
    assert is_right(model)
    assert trainer_with().test(model, loader("test"), verbose=False)[0]["test_f1"] == 1


def test_bytes_are_resized_and_normalised_and_floats_are_not(encoder):
    model, pixels = (
        Tagger(encoder=encoder, vocabulary=FINDINGS).eval(),
        torch.full((2, 1, 50, 40), 51, dtype=torch.uint8),
    )
    torch.testing.assert_close(model(pixels), model(torch.full((2, 3, 32, 32), (0.2 - 0.5) / 0.5)))


def test_an_own_network_trains_but_for_the_layers_that_the_user_froze():
    net = Net()
    net.conv.bias.requires_grad_(False)
    fitted(tagger_of(encoder=net, finetune=1.0))
    assert (torch.equal(net.conv.weight, Net().conv.weight), torch.equal(net.conv.bias, Net().conv.bias)) == (
        False,
        True,
    )


def test_modules_that_share_a_network():
    net = nn.Sequential(nn.Conv2d(3, 3, 1), Net())
    fitted(frozen := tagger_of(encoder=net))
    tagger_of(encoder=net, finetune=0.5)
    tuned, before = tagger_of(encoder=net, finetune=1.0), copy.deepcopy(net)
    trainer_with().test(NeighbourConcepts(encoder=net, k=1), LabData(), verbose=False)
    fitted(tuned)
    assert {torch.equal(*pair) for pair in zip(net.parameters(), before.parameters(), strict=True)} == {False}
    with pytest.raises(medanno.InputError, match="have changed since"):
        trainer_with().test(frozen, loader("test"))


def test_a_fitted_tagger_trains_on_in_a_loop_of_the_users(data, encoder):
    trainer_with(max_epochs=1).fit(model := Tagger(encoder=encoder, finetune=1.0), ImageData(root=data))
    model.train()(IMAGES).sum().backward()
    assert {weight.grad is None for weight in model.trained_encoder.parameters()} == {False}


def test_a_given_vocabulary_is_never_replaced(tmp_path):
    fitted(model := tagger_of(finetune=1.0)).save_checkpoint(tmp_path / "own.ckpt")
    other = tagger_of(finetune=1.0, vocabulary=FINDINGS[::-1])
    with pytest.raises(medanno.InputError, match="another order"):
        trainer_with().test(other, loader("test"), ckpt_path=tmp_path / "own.ckpt")
    with pytest.raises(medanno.InputError, match="another order"):
        other.load_state_dict(model.state_dict())
    other.load_state_dict({name: own for name, own in model.state_dict().items() if "head" not in name}, strict=False)
    assert (other.vocabulary, torch.equal(other.encoder.conv.weight, model.encoder.conv.weight)) == (
        FINDINGS[::-1],
        True,
    )


@pytest.mark.slow
def test_a_compiled_module_trains_and_is_scored():
    fitted(model := torch.compile(tagger_of(), backend="eager"), max_epochs=2)
    assert trainer_with().test(model, loader("test"), verbose=False)[0]["test_f1"] == 1


def test_flags_take_no_objects_and_name_their_choices(cli):
    assert "asymmetric" in cli("train --config concepts/tagger --model.loss dice --print_config", code=2).err
    flags = " ".join(cli("train --config concepts/tagger --list_flags").out.split())
    assert ("timm's asymmetric loss" in flags, "torch.nn" in flags) == (True, False)


@pytest.mark.parametrize("finetune", [0.0, 1.0])
def test_objects_are_given_again(finetune, tmp_path):
    model, path = (
        tagger_of(finetune=finetune, loss=nn.BCEWithLogitsLoss(pos_weight=torch.ones(3))),
        tmp_path / "own.ckpt",
    )
    fitted(model).save_checkpoint(path)
    assert torch.load(path, weights_only=True)["system"]["objects"] == ["encoder", "loss"]
    with pytest.raises(medanno.InputError, match="encoder=net"):
        Tagger.load_from_checkpoint(path)
    loaded = Tagger.load_from_checkpoint(path, encoder=Net(seed=1))
    torch.testing.assert_close(loaded(IMAGES), model.eval()(IMAGES))
    with pytest.raises(medanno.InputError, match="your own `loss`"):
        fitted(loaded)
    fitted(again := Tagger.load_from_checkpoint(path, encoder=Net(), loss=nn.BCEWithLogitsLoss()))
    assert is_right(again)


def test_an_own_loss_decides_what_is_learnt():
    fitted(model := tagger_of(loss=lambda logits, targets: nn.functional.mse_loss(logits, 5 * targets.roll(1, 1))))
    assert model.eval()(IMAGES).argmax(1).tolist() == ((Scans("test").kinds + 1) % 3).tolist()


@pytest.mark.parametrize(
    ("optimizer", "lr", "momentum"),
    [
        (torch.optim.SGD, 0.1, 0),
        (partial(torch.optim.SGD, momentum=0.9), 0.1, 0.9),
        (lambda weights: torch.optim.SGD(weights, lr=0.5), 0.5, 0),
    ],
)
def test_an_optimiser_class_or_function(optimizer, lr, momentum):
    model = tagger_of(optimizer=optimizer, schedule="constant")
    (used,) = fitted(model).optimizers
    assert (type(used), used.param_groups[0]["lr"], used.param_groups[0]["momentum"]) == (torch.optim.SGD, lr, momentum)
    assert is_right(model)


@pytest.mark.parametrize("vocabulary", [[], ["--model.vocabulary", "[modality:ct,modality:us]"]])
def test_lightning_clis_optimizer(vocabulary, data, encoder, monkeypatch):
    monkeypatch.setattr(sys, "argv", ["script"])
    flags = (
        f"fit --model.encoder {encoder} --data.root {data} --optimizer RMSprop --optimizer.lr 0.01 --seed_everything 0"
    )
    options = {"max_epochs": 5, "logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
    run = LightningCLI(Tagger, ImageData, None, args=[*flags.split(), *vocabulary], trainer_defaults=options)
    (used,) = run.trainer.optimizers
    assert (type(used), set(used.state)) == (torch.optim.RMSprop, set(run.model.head.parameters()))
    assert run.trainer.callback_metrics["valid_loss"] < 0.5  # The concepts' frequencies alone give 0.64.


@pytest.mark.parametrize("cls", [Tagger, SupCon])
@pytest.mark.parametrize("in_a_list", [False, True])
def test_an_own_augmentation_sees_each_training_image(cls, in_a_list):
    shapes = []

    def noted(image):
        shapes.append(image.shape)
        return image

    fitted(cls(encoder=Net(), finetune=1.0, augment=["flip", noted] if in_a_list else noted), max_epochs=2)
    assert shapes == [(3, 8, 8)] * 2 * 48


@pytest.mark.parametrize(
    ("cls", "argument"),
    [
        (Tagger, {"loss": "dice"}),
        (Tagger, {"augment": ["mixup"]}),
        (Tagger, {"schedule": "linear"}),
        (Tagger, {"hidden": 512}),
        (Tagger, {"lr": "0.1"}),
        (Tagger, {"optimizer": "adamz"}),
        (Tagger, {"vocabulary": ["Mass", "mass"]}),
        (NeighbourConcepts, {"k": 2.5}),
        (ImageData, {"sampler": "weighted"}),
        (ImageData, {"uncertain": "ones"}),
        (ImageData, {"resplit": "false"}),
        (FormData, {"lazy": "no"}),
    ],
)
def test_an_argument_is_checked_as_its_flag_is(cls, argument):
    with pytest.raises(medanno.InputError, match=f"`{next(iter(argument))}`"):
        cls(**argument)


@pytest.mark.parametrize("options", [{}, {"finetune": 1.0}, {"vocabulary": FINDINGS}])
def test_a_state_dict_makes_a_new_tagger_whole(options, tmp_path):
    fitted(model := tagger_of(**options))
    torch.save(model.state_dict(), tmp_path / "state.pt")
    new = Tagger(encoder=Net(seed=1), **options)
    held = list(new.parameters())
    new.load_state_dict(torch.load(tmp_path / "state.pt", weights_only=True))
    torch.testing.assert_close(new.eval()(IMAGES), model.eval()(IMAGES))
    assert (new.vocabulary, new.tuned_threshold) == (FINDINGS, model.tuned_threshold)
    assert "vocabulary" not in options or set(held) == set(new.parameters())  # An optimiser may hold them.
    assert trainer_with().test(new, loader("test"), verbose=False) == trainer_with().test(model, loader("test"), verbose=False)  # fmt: skip


def test_a_state_dict_holds_banks_members_and_words(data, encoder, monkeypatch):
    tuned, words = Tagger(encoder=encoder, finetune=0.5), AttentionCaptioner(encoder=encoder, hidden=8, max_length=4)
    for model in (tuned, words):
        trainer_with(max_epochs=1).fit(model, ImageData(root=data))
    joined = ConceptEnsemble(rule="union", members=[tuned, NeighbourConcepts(encoder=encoder)])
    expected = [trainer_with().test(model, ImageData(root=data), verbose=False) for model in (joined, words)]
    monkeypatch.setattr("medanno.encoders.image.pretrained_backbone", None)
    for model, new, scores in zip((joined, words), (ConceptEnsemble(rule="union"), AttentionCaptioner(hidden=8, max_length=4)), expected, strict=True):  # fmt: skip
        new.load_state_dict(copy.deepcopy(model.state_dict()))
        assert trainer_with().test(new, ImageData(root=data), verbose=False) == scores


@pytest.mark.parametrize(
    "averaging", [partial(EMAWeightAveraging, decay=0.5), partial(StochasticWeightAveraging, 0.1, 3)]
)
def test_weight_averaging_on_own_data(averaging, tmp_path):
    last = ModelCheckpoint(tmp_path, "last")
    model = Tagger(encoder=Net(), lr=0.1, schedule="constant")
    trainer_with(callbacks=[averaging(), last], enable_checkpointing=True).fit(model, LabData())
    loaded = Tagger.load_from_checkpoint(last.best_model_path, encoder=Net())
    assert (is_right(model), is_right(loaded), loaded.vocabulary) == (True, True, ["0", "1", "2"])
    assert trainer_with().test(loaded, loader("test"), verbose=False)[0]["test_f1"] == 1


@pytest.mark.parametrize("make", [tagger_of, partial(tagger_of, finetune=1.0, weight_averaging=0.5)])
def test_plain_loaders_resume_to_the_same_weights(make, tmp_path):
    seed_everything(0, verbose=False)
    every = ModelCheckpoint(tmp_path, "{epoch}", save_top_k=-1)
    fitted(whole := make(), max_epochs=3, callbacks=[every], enable_checkpointing=True)
    trainer_with(max_epochs=3).fit(resumed := make(), loader("train"), loader("valid"), ckpt_path=tmp_path / "epoch=0.ckpt")  # fmt: skip
    torch.testing.assert_close(resumed.eval()(IMAGES), whole.eval()(IMAGES), rtol=0, atol=0)


def test_a_callback_finds_the_layers_in_its_setup():
    class FreezeDecoderInput(BaseFinetuning):
        def freeze_before_training(self, module):
            self.freeze(module.decoder.embed)
            self.before = module.decoder.embed.weight.clone()

        def finetune_function(self, *_):
            pass

    model, callback = AttentionCaptioner(encoder=Net(), hidden=8, max_length=4), FreezeDecoderInput()
    (trainer := trainer_with(callbacks=[callback], max_epochs=1)).fit(model, LabData(captioned))
    assert torch.equal(model.decoder.embed.weight, callback.before)
    assert not [own for own in trainer.callbacks if type(own).__module__.startswith("medanno")]


def test_a_loaded_tagger_is_not_fitted_on_concepts_that_it_cannot_learn(tagger, own_data):
    labels = own_data / "train_concepts.csv"
    labels.write_text(labels.read_text().replace("finding:mass", "finding:tumour"))
    with pytest.raises(medanno.InputError, match=r"finding:tumour.*encoder="):
        trainer_with().fit(model := Tagger.load_from_checkpoint(tagger), ImageData(root=own_data))
    (after,) = trainer_with().test(model, ImageData(root=own_data), verbose=False)
    assert after["test_f1"] == pytest.approx(medanno.evaluate(tagger, own_data)["f1"])
    assert model.trained_on == Tagger.load_from_checkpoint(tagger).trained_on
    kept = Tagger.load_from_checkpoint(tagger, vocabulary=model.vocabulary)
    trainer_with(max_epochs=1).fit(kept, ImageData(root=own_data))
    assert kept.vocabulary == model.vocabulary


def test_weights_that_are_not_numbers_do_not_load(tagger, tmp_path):
    content = torch.load(tagger / "last.ckpt")
    content["state_dict"]["head.1.weight"][0, 0] = torch.nan
    torch.save(content, tmp_path / "nan.ckpt")
    with pytest.raises(medanno.InputError, match="diverged"):
        medanno.load(tmp_path / "nan.ckpt")


def test_a_frozen_batch_norm_stays_frozen_once_it_is_synchronised(encoder):
    (tuned := load_image_encoder(str(encoder))).unfreeze(0.3)
    norms = [own for own in nn.SyncBatchNorm.convert_sync_batchnorm(tuned).train().modules() if isinstance(own, nn.SyncBatchNorm)]  # fmt: skip
    assert {(norm.weight.requires_grad, norm.training) for norm in norms} == {(False, False), (True, True)}


def test_apples_gpu_is_refused_with_the_remedy(tagger):
    require_float64(torch.device("cpu"))
    with pytest.raises(medanno.InputError, match='accelerator="cpu"'):
        medanno.load(tagger, "mps")
