"""Writes the vectors that a checkpoint's or a recipe's encoders give images or questions, with their ids.

medanno embed --ckpt RUN/model.ckpt IMAGE_OR_FOLDER… --out vectors.npz
medanno embed --config concepts/nn --model.encoder facebook/dinov2-small IMAGE_OR_FOLDER… --out vectors.npz

`numpy.load` gives the arrays `ids` and `vectors`.
"""

import argparse
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from medanno.cli.arguments import add_recipe_arguments
from medanno.errors import require
from medanno.formats.atomic import atomic_path
from medanno.formats.images.run_files import require_other_file
from medanno.formats.run_folder import new_file


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("inputs", nargs="*", type=Path, metavar="INPUT", help="images or forms, or folders of them")
    parser.add_argument("--out", type=Path, metavar="FILE", help="an .npz file")
    add_recipe_arguments(parser, takes_checkpoint=True)


def run(args: argparse.Namespace) -> None:
    with ExitStack() as lock:
        _embed(args, lock)


def _embed(args: argparse.Namespace, lock: ExitStack) -> None:
    import numpy as np

    from medanno.cli.request import requested
    from medanno.distributed import collectives
    from medanno.runs.predicting import embed_samples
    from medanno.runs.trainers import start_processes

    if not (found := requested(args, must_predict=False)):
        return
    require(bool(args.inputs), "Nothing to embed. Name the inputs, as in: medanno embed --ckpt FILE images/")
    require(args.out.suffix == ".npz", f"--out {args.out}: the vectors go into an .npz file. Name one.")
    require_other_file("--out", args.out, [args.ckpt, *args.inputs])
    device = start_processes(found[0].trainer)
    collectives.on_rank_zero(lambda: lock.enter_context(new_file(args.out, args.overwrite)))
    system, data = _system_and_data(found[0])
    with collectives.barrier():
        data.read_inputs(args.inputs)
    ids, vectors = embed_samples(system.all_encoders(), data, data.checked_inputs(), device)

    def write() -> None:
        with atomic_path(args.out) as scratch, scratch.open("wb") as file:
            np.savez(file, ids=ids, vectors=vectors)
        print(f"Wrote {len(ids)} vectors of {vectors.shape[1]} numbers to {args.out}")

    collectives.on_rank_zero(write)


def _system_and_data(request: Any) -> tuple[Any, Any]:
    """A recipe's encoders are its pretrained ones."""
    from medanno.inputs.services import require_named_services
    from medanno.inputs.sources import require_default_transform
    from medanno.runs.stored import Stored

    if isinstance(request, Stored):
        require_default_transform(request.system)
        require_named_services(request.system)
        return request.system, request.make_data()
    require(
        not request.members and not request.dependencies(),
        f"{request.name} is made of other systems. Train it first, and use --ckpt.",
    )
    (system := request.bare_system()).load_encoders()
    return system, request.make_data()
