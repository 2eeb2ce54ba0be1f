"""No training step reads a tensor's values on the host, which would make it wait for a GPU."""

import traceback

import pytest
from pytorch_lightning.loops import _TrainingEpochLoop
from torch.overrides import TorchFunctionMode

from medanno.demo.forms import write_form_data
from tests.test_devices import TRAINED, save_gpt

READS = {
    "item",
    "tolist",
    "numpy",
    "cpu",
    "__bool__",
    "__int__",
    "__float__",
    "__index__",
    "nonzero",
    "unique",
    "equal",
}
FLAGS = {
    **TRAINED,
    "captions/gpt2-image": f"{TRAINED['captions/gpt2-image']} --model.neighbour_captions 1 --model.concepts true",
    "forms/finetune": "--model.encoder {sentences} --data.root {forms} --data.questions {forms}/questions.test.csv --data.gold {forms}/gold.test.csv",
}


class Reads(TorchFunctionMode):
    def __init__(self):
        super().__init__()
        self.calls, self.places = 0, set()

    def __torch_function__(self, function, types, args=(), kwargs=None):
        self.calls += 1
        if getattr(function, "__name__", "") in READS:
            caller = traceback.extract_stack(limit=2)[0]
            self.places.add(f"{caller.filename}: {caller.line}")
        return function(*args, **(kwargs or {}))


@pytest.mark.parametrize("recipe", FLAGS)
def test_a_step_reads_no_value(cli, recipe, data, encoder, sentence_model, tmp_path, monkeypatch):
    reads, advance = Reads(), _TrainingEpochLoop.advance

    def watched(loop, *arguments):
        if loop.global_step != 1:  # The first sets the optimiser and the metrics up.
            return advance(loop, *arguments)
        with reads:
            return advance(loop, *arguments)

    monkeypatch.setattr(_TrainingEpochLoop, "advance", watched)
    write_form_data(forms := tmp_path / "forms")
    gpt = save_gpt(tmp_path / "gpt", vocab_size=18, n_embd=16, n_layer=1, n_head=2)
    flags = FLAGS[recipe].format(encoder=encoder, gpt=gpt, sentences=sentence_model, forms=forms)
    cli(
        f"train --config {recipe} --data.root {data} {flags} --data.batch_size 4 --trainer.max_steps 3 --out {tmp_path}/run"
    )
    assert reads.calls > 20
    allowed = ("transformers/masking_utils.py", "/pytorch_metric_learning/")  # docs/running.md names both.
    assert not {place for place in reads.places if not any(part in place for part in allowed)}
