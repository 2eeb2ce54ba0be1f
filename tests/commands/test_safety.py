"""Nothing is lost, and nothing stale or leaked passes for a result."""

import shutil

import pytest
import torch
import yaml

import medanno
from medanno.demo.encoder import save_tiny_encoder
from medanno.demo.forms import write_form_data
from medanno.models.storage import tensors_in
from tests.support import metrics_in, rows_of


def test_a_stray_slurm_checkpoint_is_not_loaded(tagger, data, tmp_path, monkeypatch):
    expected, stray = medanno.evaluate(tagger, data), torch.load(tagger / "last.ckpt")
    stray["state_dict"] = {name: -value for name, value in tensors_in(stray["state_dict"]).items()}
    torch.save(stray, tmp_path / "hpc_ckpt_1.ckpt")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("SLURM_NTASKS", "1")
    assert medanno.evaluate(tagger, data) == expected


def test_launched_ranks_never_run_alone_into_one_folder(cli, data, tmp_path, monkeypatch):
    monkeypatch.setenv("WORLD_SIZE", "4")
    assert (
        "--trainer.devices"
        in cli(f"evaluate --config concepts/frequent --data.root {data} --out {tmp_path}/e", code=2).err
    )


def test_overwrite_spares_its_own_input_and_trained_models(cli, data, encoder, tmp_path):
    flags = f"--data.root {data} --out {tmp_path}/run --overwrite"
    cli(f"train --config concepts/best --model.encoder {encoder} {flags}")
    before = (tmp_path / "run/model.ckpt").read_bytes()
    assert "would replace it" in cli(f"train --config concepts/cd7 --model.encoder {tmp_path}/run {flags}", code=2).err
    assert "holds a model" in cli(f"evaluate --config concepts/frequent {flags}", code=2).err
    assert (
        "already"
        in cli(
            f"predict --ckpt {tmp_path}/run/model.ckpt {data}/images --out {tmp_path}/run/model.ckpt --overwrite",
            code=2,
        ).err
    )
    assert (tmp_path / "run/model.ckpt").read_bytes() == before


def test_other_weights_at_the_same_path_are_another_result(cli, data, tmp_path):
    line = f"reproduce concepts --rows nn-imagenet --model.encoder {tmp_path}/encoder --data.root {data} --out {tmp_path}/out"
    save_tiny_encoder(tmp_path / "encoder", 32)
    table = cli(f"{line} --final").out
    assert "| nn-imagenet † |" in table
    assert "--final" in table
    save_tiny_encoder(tmp_path / "encoder", 32, seed=1)
    assert "other settings or data" in cli(f"{line} --final", code=2).err


def test_resume_refuses_other_labels(cli, tagger, own_data, tmp_path):
    run = shutil.copytree(tagger, tmp_path / "run")
    (run / "model.ckpt").unlink()
    labels = own_data / "train_concepts.csv"
    labels.write_text(labels.read_text().replace("modality:ct", "modality:xr"))
    assert "other labels" in cli(f"train --resume --data.root {own_data} --out {run}", code=2).err


def test_a_table_of_cases_must_match_the_images(cli, data, tmp_path):
    (tmp_path / "cases.csv").write_text("ID,Case\nnobody,1\n")
    line = (
        f"evaluate --config concepts/frequent --data.root {data} --data.cases {tmp_path}/cases.csv --out {tmp_path}/e"
    )
    assert "gives no case for" in cli(line, code=2).err


def test_a_named_label_file_is_scored_whole(cli, data, tmp_path):
    cli(f"evaluate --config concepts/frequent --data.root {data} --data.resplit true --out {tmp_path}/made")
    cli(
        f"evaluate --ckpt {tmp_path}/made --data.root {data} --data.test_concepts {data}/test_concepts.csv --out {tmp_path}/e"
    )
    assert [row["ID"] for row in rows_of(tmp_path / "e/predictions.csv")] == [
        row["ID"] for row in rows_of(data / "test_concepts.csv")
    ]


def test_tuned_values_are_logged(tagger):
    logged = yaml.safe_load((tagger / "logs/version_0/hparams.yaml").read_text())
    assert logged["tuned"] == {"threshold": medanno.load(tagger).system.tuned_threshold}


def test_a_seed_reaches_the_members_of_a_stored_config(cli, tmp_path):
    (tmp_path / "config.yaml").write_text(cli("train --config concepts/cd7 --print_config").out)
    config = yaml.safe_load(cli(f"train --config {tmp_path}/config.yaml --seed 5 --print_config").out)
    assert config["seed"] == 5
    assert "seed" not in config["members"][0]


def test_final_puts_a_caption_ensembles_holdout_into_its_banks(cli, data, encoder, tmp_path):
    cli(f"evaluate --config captions/cp17 --final --model.encoder {encoder} --data.root {data} --out {tmp_path}/e")
    ids = sorted(row["ID"] for row in rows_of(data / "metadata.csv"))
    assert [member.bank_ids for member in medanno.load(tmp_path / "e").system.members] == [ids] * 3
    assert metrics_in(tmp_path / "e")["training_overlap"] == metrics_in(tmp_path / "e")["rouge1"] == 1


def test_a_failed_translation_keeps_earlier_results(cli, tmp_path, monkeypatch):
    write_form_data(tmp_path)
    monkeypatch.chdir(tmp_path)
    line = "evaluate --config forms/annomap --data.root . --out e --overwrite --model.translator"
    cli(line, "translations.csv")
    before = metrics_in(tmp_path / "e")
    (tmp_path / "short.csv").write_text("text,translation\nAsthma,Asthma\n")
    cli(line, "short.csv", code=2)
    assert metrics_in(tmp_path / "e") == before
    monkeypatch.chdir(tmp_path / "e")
    assert medanno.evaluate(".", tmp_path) == before
    assert medanno.evaluate(".", tmp_path, model={"translator": None})["recall"] < before["recall"]


@pytest.mark.parametrize(
    "flags", ["--trainer.precision bf16-true", "--trainer.val_check_interval 100", "--wandb.project a/b"]
)
def test_settings_that_cannot_work_exit_2(cli, data, encoder, flags, tmp_path):
    line = f"train --config concepts/tagger --model.encoder {encoder} --data.root {data} --out {tmp_path}/run {flags}"
    assert flags.split()[0].partition(".")[2] in cli(line, code=2).err
