"""Operating points on a table of findings, made from VQA-Med 2019: two organs are the findings, and the rest is normal.

    python benchmarks/findings.py DIR OUT [--organs A B] [--split valid] [--model.sensitivity 0.95 …]

It writes OUT/labels.csv, trains concepts/tagger on ResNet-18 at 96 px with a sensitivity of 0.9, and evaluates it.
"""

import argparse
from pathlib import Path

from medanno.cli.main import main
from medanno.formats.images.folder import ImageFolder
from medanno.formats.tables.table import write_table

COMMONEST_ORGANS = ["skull_and_contents", "musculoskeletal"]
MODEL = "--config concepts/tagger --model.encoder resnet18.a1_in1k --model.image_size 96 --model.sensitivity 0.9"


def write_labels(root: Path, organs: list[str], path: Path) -> None:
    rows = (
        [sample.id, sample.case, split, *(int(f"organ:{organ}" in (sample.concepts or ())) for organ in organs)]
        for split, samples in ImageFolder(root, {}).read("concepts").items()
        for sample in samples
    )
    write_table(path, ["ID", "Case", "split", *organs], rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("root", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--organs", nargs="+", default=COMMONEST_ORGANS)
    parser.add_argument("--split", default="test")
    args, flags = parser.parse_known_args()
    write_labels(args.root, args.organs, args.out / "labels.csv")
    data = ["--data.labels", str(args.out / "labels.csv"), "--data.images", str(args.root / "images")]
    run, evaluation = str(args.out / "run"), str(args.out / args.split)
    assert main(["train", *MODEL.split(), *flags, *data, "--resume", "--out", run]) == 0
    assert main(["evaluate", "--ckpt", run, *data, "--split", args.split, "--overwrite", "--out", evaluation]) == 0
