"""Looks a term up in a terminology, by meaning and by spelling, or by its id. The default recipe is forms/best.

medanno search "Harninkontinenz" --data.terminology FILE
medanno search 8302-2 --data.terminology FILE
"""

import argparse
import json
from pathlib import Path
from typing import Any

from medanno.cli.arguments import add_recipe_arguments
from medanno.errors import require


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("words", nargs="*", metavar="TEXT", help="a term in any language, or a concept's id")
    parser.add_argument("--count", type=int, default=10, metavar="N", help="how many concepts to list; default: 10")
    parser.add_argument("--json", action="store_true", help="print JSON, for scripts")
    add_recipe_arguments(parser, takes_checkpoint=True)


def run(args: argparse.Namespace) -> None:
    import torch

    from medanno.cli.request import requested
    from medanno.runs.predicting import search_terminology
    from medanno.runs.stored import Stored

    args.config, args.out = args.config or (None if args.ckpt else "forms/best"), Path()
    if not (found := requested(args)):
        return
    request: Any = found[0]
    require(bool(text := " ".join(args.words).strip()), "Nothing to look up. Name a term, or an id.")
    require(
        request.system_class.task == "forms", f"{request.name} is for images. `search` needs an annotator of forms."
    )
    is_stored = isinstance(request, Stored)
    require(is_stored or not request.members, f"{request.name} is made of other systems. Save it, and use --ckpt.")
    data = request.make_data() if is_stored else request.read_data()
    device = torch.device("cuda" if torch.cuda.is_available() and request.trainer["accelerator"] != "cpu" else "cpu")

    def annotator() -> Any:
        (system := request.system if is_stored else request.bare_system()).build_from(data, device)
        return system.to(device)

    annotations, reading = search_terminology(text, args.count, data, annotator)
    if args.json:
        print(json.dumps([own._asdict() | {"reading": reading} for own in annotations], indent=2, ensure_ascii=False))
        return
    if reading:
        print(f"English reading: {reading}")
    width = max((len(annotation.concept_id) for annotation in annotations), default=0)
    lines = (f"{'' if a.score is None else f'{a.score:.2f}':>5}  {a.concept_id:{width}}  {a.name}" for a in annotations)
    print("\n".join(lines) or "No concept matches.")
