"""How often captions name the right modality and organ, give a measurement, or say nothing.

    python benchmarks/caption_grounding.py DATA_FOLDER SPLIT RUN_FILE…

A caption is right if it names the image's own and no other, and wrong if it names only others. The truth is in the
labels of MedPix 2.0, and in the gold captions of any other data. The word lists are model-written and coarse, so
compare a system with the gold captions' own row, not with 100%.
"""

import re
import sys
from collections.abc import Iterator
from pathlib import Path
from statistics import fmean

from medanno.formats.images.labels import read_captions, read_concepts
from medanno.models.captions.phrases import NOTHING
from medanno.report.markdown import markdown_table

MODALITIES = {
    "ct": r"ct|cta|cect|nect|computed tomograph\w*",
    "mr": r"mr|mri|mra|magnetic|t1\w*|t2\w*|flair|dwi|stir|gadolinium|weighted",
}
# MedPix's organ systems, joined into regions that words can tell apart; each with its words.
REGIONS = {
    "brain_and_neuro nerve_central head_and_neck eye_and_orbit ophthalmology": (
        r"brain|head|neck|cerebr\w*|cerebell\w*|(frontal|temporal|parietal|occipital) lobes?|(white|gray) matter"
        r"|(lateral|third|fourth) ventricles?|skull|orbit\w*|sella\w*|pituitary|pons|thalam\w*|callosum"
        r"|ganglia|sinus\w*"
    ),
    "chest_pulmonary cardiovascular": (
        r"chest|lungs?|pulmonary|pleura\w*|mediastin\w*|thora\w*|heart|cardiac|(upper|middle|lower) lobes?|bronch\w*"
    ),
    "gastrointestinal genitourinary abdomen": (
        r"abdom\w*|pelvi\w*|liver|hepatic|kidneys?|renal|bowel|colon|pancrea\w*|spleen|\w*bladder|uter\w*|ovar\w*"
        r"|adrenal|appendi\w*|stomach"
    ),
    "musculoskeletal spine": (
        r"spine|spinal|vertebra\w*|knee|femur|femoral|tibia\w*|humer\w*|shoulder|hip|ankle|foot|wrist|elbow|tendon"
        r"|ligament|menisc\w*|joint"
    ),
}
MEASUREMENT = re.compile(r"\d\s*-?\s*([mc]m|ml|cc|hu|years?|months?|weeks?|days?)\b|\d\s*x\s*\d", re.IGNORECASE)


def named(words: dict[str, str], caption: str) -> set[str]:
    return {key for key, pattern in words.items() if re.search(rf"\b({pattern})\b", caption.lower())}


def truths(kind: str, words: dict[str, str], folder: Path, split: str) -> dict[str, set[str]]:
    labelled = {
        id_: {key for key in words if any(f"{kind}:{value}" in concepts for value in key.split())}
        for id_, concepts in read_concepts(folder / f"{split}_concepts.csv").items()
    }
    gold = read_captions(folder / f"{split}_captions.csv")
    return labelled if any(labelled.values()) else {id_: named(words, caption) for id_, caption in gold.items()}


def shares(folder: Path, split: str, captions: dict[str, str]) -> Iterator[float]:
    for kind, words in (("modality", MODALITIES), ("organ", REGIONS)):
        pairs = [(own, named(words, captions[id_])) for id_, own in truths(kind, words, folder, split).items() if own]
        yield fmean(said == truth for truth, said in pairs)
        yield fmean(bool(said) and not said & truth for truth, said in pairs)
    yield fmean(bool(MEASUREMENT.search(caption)) for caption in captions.values())
    yield fmean(caption in ("", NOTHING) for caption in captions.values())


if __name__ == "__main__":
    folder, split, *runs = sys.argv[1:]
    rows = [[run, *(f"{own:.1%}" for own in shares(Path(folder), split, read_captions(Path(run))))] for run in runs]
    headings = ["modality right", "modality wrong", "organ right", "organ wrong", "a measurement", "no answer"]
    print(markdown_table(["run", *headings], rows))
