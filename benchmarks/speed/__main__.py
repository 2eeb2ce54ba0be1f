"""Times medanno and its peers in turn, on the same input and threads. It needs `pip install '.[benchmark]'`.

python -m benchmarks.speed [WORK…] [--terminology FILE] [--images DIR] [--device cuda]
"""

import argparse
import tempfile
from pathlib import Path

import torch

from benchmarks.speed import commands, growth, images, latency, lazy, release, texts, training
from benchmarks.speed.race import Setting, matmul_peak
from medanno.cli.process import quiet_libraries

WORKS = (texts.names, images.images, texts.search, images.tagger, texts.strings, images.feeding)
TRAINING = (training.finetuning, training.finetuning_large, training.supcon, training.host)
WHOLE = (commands.commands, commands.second_evaluation, lazy.first_form, growth.many_images, growth.many_names)
BESIDE_RELEASE = (
    release.first_form_beside_release,
    release.preparing_beside_release,
    release.warm_form_beside_release,
    release.first_images_beside_release,
)
WORKS_BY_NAME = {work.__name__: work for work in (*WORKS, *TRAINING, *WHOLE, latency.latency, *BESIDE_RELEASE)}

parser = argparse.ArgumentParser("benchmarks.speed", description=__doc__)
parser.add_argument("works", nargs="*", metavar="WORK", help=f"of {', '.join(WORKS_BY_NAME)} (default: all)")
parser.add_argument("--device", type=torch.device, default=torch.device("cpu"))
parser.add_argument("--rounds", type=int, default=3)
parser.add_argument("--scale", type=float, default=1, help="multiplies the size of each input")
parser.add_argument("--terminology", type=Path, help="real names, in place of generated ones")
parser.add_argument("--images", type=Path, help="a folder of real images, in place of generated ones")
parser.add_argument("--release", type=lambda text: Path(text).resolve(), help="a checkout of an earlier release")
args = parser.parse_args()
if unknown := [name for name in args.works if name not in WORKS_BY_NAME]:
    parser.error(f"no such work: {', '.join(unknown)}")
works = [WORKS_BY_NAME[name] for name in args.works or WORKS_BY_NAME]
if not args.release and set(works) & set(BESIDE_RELEASE):
    if args.works:
        parser.error("that work needs --release DIR")
    works = works[: -len(BESIDE_RELEASE)]

with tempfile.TemporaryDirectory() as scratch, quiet_libraries():
    setting = Setting(args.device, args.rounds, args.scale, Path(scratch), args.terminology, args.images, args.release)
    setting.peak = matmul_peak(setting)
    print(f"{args.device}, {torch.get_num_threads()} threads: matmul peak {setting.peak / 1e9:.0f} GFLOPS")
    for work in works:
        work(setting)
