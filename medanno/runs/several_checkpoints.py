"""`evaluate --ckpt A B …`: a folder for each checkpoint, and one table."""

import hashlib
import json
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pytorch_lightning import Trainer

from medanno import checkpoint, migrations
from medanno.batches import digests_of
from medanno.config import settings
from medanno.config.flags import Flags
from medanno.distributed import collectives
from medanno.errors import InputError, first_line, require, some_of
from medanno.formats.atomic import write_text
from medanno.formats.digests import content_digest
from medanno.formats.run_folder import METRICS
from medanno.progress import note, warn
from medanno.report.paired_table import CHECKPOINTS, COMPARISON, as_csv, as_text, compare
from medanno.report.results import read_result
from medanno.runs.execution import evaluate_request
from medanno.runs.members import owning
from medanno.runs.outputs import Extras
from medanno.runs.stored import Stored, open_checkpoint
from medanno.runs.tracking import tracking_of
from medanno.runs.trainers import start_processes

FORMAT_VERSION = 1


@dataclass
class Evaluation:
    """What `evaluate` was asked for, apart from the checkpoints."""

    flags: Flags
    out: Path
    split: str | None = None
    overwrite: bool = False
    extras: Extras = field(default_factory=Extras)


def evaluate_several(checkpoints: Sequence[Path], args: Evaluation) -> None:
    start_processes(settings.complete(Trainer, "trainer", {}, args.flags.trainer))
    with owning(args.out):
        _evaluate_all(checkpoints, args)


def _evaluate_all(checkpoints: Sequence[Path], args: Evaluation) -> None:
    paths, faults = folder_names(checkpoints), {}
    for name, path in paths.items():
        try:
            _evaluate_one(path, name, args)
        except InputError as error:
            faults[name] = str(error)
        except Exception as error:  # Such as a model that is too large for the GPU.
            if collectives.world_size() > 1:  # The other ranks may be waiting in a collective.
                raise
            faults[name] = f"{type(error).__name__}: {first_line(error)}."
        if name in faults:
            warn(f"{name} was not evaluated. {faults[name]}")
    collectives.on_rank_zero(lambda: _finish(args.out, list(paths), faults))


def folder_names(paths: Sequence[Path]) -> dict[str, Path]:
    """A checkpoint's run folder, or its own name; where several share that, with as many parents as tell them apart."""
    parts: dict[tuple[str, ...], Path] = {}
    for path in paths:
        whole = Path(os.path.abspath(path))  # noqa: PTH100 (a link keeps its own name)
        whole = whole.parent if whole.name == checkpoint.FILE_NAME else whole
        parts.setdefault(whole.parts[1:], path)
    names: dict[str, Path] = {}
    for own, path in parts.items():
        depth = next((n for n in range(1, len(own)) if sum(other[-n:] == own[-n:] for other in parts) == 1), len(own))
        name = re.sub(r"[^\w.=+-]+", "-", "-".join(own[-depth:]).removesuffix(".ckpt")).strip(".-")[-120:] or "model"
        taken = {*map(str.casefold, names), COMPARISON, CHECKPOINTS}
        names[f"{name}-{_digest(own)[:6]}" if name.casefold() in taken else name] = path
    return names


def _evaluate_one(path: Path, name: str, args: Evaluation) -> None:
    with collectives.barrier():
        stored, tracking = open_checkpoint(path, args.flags), tracking_of({}, args.flags)
    folder, facts = args.out / name, _facts(stored, args)
    before = collectives.on_rank_zero(lambda: _read_record(args.out)).get(name)
    is_finished = collectives.on_rank_zero((folder / METRICS).exists)
    if is_finished and not args.overwrite:
        changed = [what for what, value in facts.items() if (before or {}).get(what) != value]
        cause = f"an evaluation that differs in its {' and '.join(changed)}" if before else "another evaluation"
        require(not changed, f"{folder}: holds {cause}. Remove it, choose another --out, or add --overwrite.")
        note(f"{folder} is finished, and is kept.")
        return
    # Until the old results are gone, the record must not pass them off as the new ones.
    if is_finished or before or not collectives.on_rank_zero(folder.exists):
        collectives.on_rank_zero(lambda: _record(args.out, name, {"state": "being replaced"} if is_finished else facts))
    evaluate_request(stored, tracking, folder, args.split, args.overwrite or bool(before), args.extras)
    collectives.on_rank_zero(lambda: _record(args.out, name, facts))


def _facts(stored: Stored, args: Evaluation) -> dict[str, str]:
    """All that the scores depend on. Contents count, not paths."""
    data, split = stored.data_with(args.split)
    model = settings.without_unused_options(stored.system_class, "model", stored.system.settings())
    file = stored.path / checkpoint.FILE_NAME if stored.path.is_dir() else stored.path
    asked = filter(None, [*args.extras.by, args.extras.heat_maps, args.extras.pool and {"pool": args.extras.pool}])
    return {
        "checkpoint": collectives.on_rank_zero(lambda: content_digest(file)),
        "settings": _digest([model, args.extras.bertscore, data.fast, *asked]),
        "split": split,
        "data": collectives.on_rank_zero(
            lambda: _digest([migrations.signature_by_size(data, (split,)), digests_of(data.splits[split])])
        ),
    }


def _digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


def _read_record(out: Path) -> dict[str, dict[str, str]]:
    """What each folder was made from. A record that is lost costs only a refusal to skip."""
    try:
        record = json.loads((out / CHECKPOINTS).read_bytes())
        return dict(record["folders"]) if record["format_version"] == FORMAT_VERSION else {}
    except (OSError, ValueError, KeyError, TypeError):
        return {}


def _record(out: Path, name: str, facts: dict[str, str]) -> None:
    record = {"format_version": FORMAT_VERSION, "folders": _read_record(out) | {name: facts}}
    write_text(out / CHECKPOINTS, json.dumps(record, indent=2) + "\n")


def _finish(out: Path, names: Sequence[str], faults: dict[str, str]) -> None:
    results = []
    for name in [name for name in names if name not in faults]:
        try:
            results.append(read_result(out / name, name))
        except InputError as error:
            faults[name] = str(error)
    rows = compare(results)
    rows += [{"evaluation": name, "note": f"Failed. {' '.join(fault.split())}"} for name, fault in faults.items()]
    if results or (out / COMPARISON).exists():
        write_text(out / COMPARISON, as_csv(rows))
        print(f"\n{as_text(rows)}")
    causes = some_of(dict.fromkeys(faults.values()), separator="\n")
    require(not faults, f"{len(faults)} of {len(names)} checkpoints were not evaluated: {some_of(faults)}.\n{causes}")
