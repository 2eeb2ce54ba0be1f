import contextlib
import gc
import json
import os
import shutil
import string
from dataclasses import dataclass

import pytest
import torch

from medanno.cli.main import main
from medanno.demo.encoder import save_tiny_encoder
from medanno.demo.images import draw_data_set
from medanno.progress import warn_once
from tests.stored.make import make_inputs


@pytest.fixture(autouse=True)
def quick_garbage_collection():
    """Each full collection would walk the libraries' millions of objects, which took a fifth of the tests' time."""
    gc.collect()
    gc.freeze()


@pytest.fixture(scope="session", autouse=True)
def isolated(tmp_path_factory, request):
    """No test touches the user's cache or W&B account, or fetches Ding. One thread is the fastest for tiny models."""
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith(("WANDB_", "SLURM_"))]:
            patch.delenv(name)
        patch.setenv("MEDANNO_CACHE", str(tmp_path_factory.mktemp("cache")))
        (ding := tmp_path_factory.mktemp("ding") / "de-en").write_text("Klinke {f} :: latch\n")
        patch.setenv("MEDANNO_DING", str(ding))
        patch.setenv("WANDB_MODE", "disabled")
        patch.setenv("OMP_NUM_THREADS", "1")
        if request.config.getoption("markexpr") != "gpu":
            patch.setenv("CUDA_VISIBLE_DEVICES", "")
        torch.set_num_threads(1)
        yield


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not (
        item.config.getoption("markexpr") == "gpu" and torch.cuda.is_available()
    ):
        pytest.skip("needs a CUDA device, and `pytest -m gpu`: other tests hide the GPU")


@pytest.fixture
def cold_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("MEDANNO_CACHE", str(tmp_path / "cold-cache"))
    return tmp_path / "cold-cache"


@pytest.fixture(scope="session")
def data(tmp_path_factory):
    root = tmp_path_factory.mktemp("generated") / "data"
    draw_data_set(root, {"train": 60, "valid": 15, "test": 15})
    return root


@pytest.fixture
def own_data(data, tmp_path):
    """A copy that the test may damage."""
    return shutil.copytree(data, tmp_path / "own-data")


@pytest.fixture(scope="session")
def encoder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("encoder")
    save_tiny_encoder(folder, size=32)
    return folder


@pytest.fixture(scope="session")
def tagger(data, encoder, tmp_path_factory):
    """The run folder of a trained tagger."""
    out = tmp_path_factory.mktemp("tagger")
    flags = f"--data.root {data} --model.encoder {encoder} --model.lr 0.03 --trainer.max_epochs 10 --out {out}"
    assert main(["train", "--config", "concepts/tagger", *flags.split()]) == 0
    return out


@dataclass
class Result:
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


@pytest.fixture
def cli(capsys):
    """Runs a command line in this process, and insists on its exit code."""

    def run(line, *more, code=0):
        capsys.readouterr()
        warn_once.cache_clear()  # As in a new process.
        result = Result(main([*line.split(), *map(str, more)]), *capsys.readouterr())
        assert result.code == code, result.err
        return result

    return run


@pytest.fixture(scope="session")
def sentence_model(tmp_path_factory):
    """An uncased BERT of six tiny layers, which reads letter by letter."""
    from transformers import BertConfig, BertModel, BertTokenizer

    folder, letters = tmp_path_factory.mktemp("sentences"), string.ascii_lowercase + string.digits
    tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *letters, *(f"##{letter}" for letter in letters)]
    BertTokenizer(vocab={token: number for number, token in enumerate(tokens)}).save_pretrained(folder)
    torch.manual_seed(0)
    shape = {"hidden_size": 32, "num_hidden_layers": 6, "num_attention_heads": 2, "intermediate_size": 32}
    BertModel(BertConfig(vocab_size=len(tokens), initializer_range=0.1, **shape)).save_pretrained(folder)
    return folder


@pytest.fixture(scope="session")
def tiny_inputs(tmp_path_factory):
    """A folder with the data and the models that `tests.scripts.SETTINGS` name."""
    folder = tmp_path_factory.mktemp("tiny-inputs")
    with contextlib.chdir(folder):
        make_inputs()
    for kind in ("questions", "gold"):
        shutil.copy(folder / f"inputs/form/{kind}.test.csv", folder / f"inputs/form/{kind}.dev.csv")
    return folder
