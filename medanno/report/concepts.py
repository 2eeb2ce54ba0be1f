"""A report's section on concepts: F1 by concept and by frequency, and the threshold curve."""

from collections import Counter
from collections.abc import Iterable

from medanno.report.evaluated import Evaluated
from medanno.report.parts import MATCH_HEADINGS, Chart, Section, Table, match_cells

BANDS = {0: "0", 1: "1", 2: "2 to 4", 5: "5 to 19", 20: "20 to 99", 100: "100 to 499", 500: "500 or more"}


def concept_section(evaluated: Evaluated) -> Section:
    pairs = [
        (sample.concepts, [c for c in prediction.concepts if c.upper() not in map(str.upper, sample.uncertain)])
        for sample, prediction in evaluated.labelled()
    ]
    spellings = {concept.upper(): concept for pair in pairs for concepts in pair for concept in concepts}
    gold, predicted = (_uses(pair[side] for pair in pairs) for side in (0, 1))
    correct = _uses({*map(str.upper, right)} & {*map(str.upper, given)} for right, given in pairs)
    trained = _uses(sample.concepts or () for sample in evaluated.audit.training.values()) if evaluated.audit else None

    def cells(keys: list[str]) -> list[object]:
        return match_cells(*(sum(uses[key] for key in keys) for uses in (correct, predicted, gold)))

    keys = sorted(spellings, key=lambda key: (-gold[key], -predicted[key], key))
    by_concept = Table(
        "F1 by concept",
        ["Concept", "Name", *["In training"] * bool(trained), *MATCH_HEADINGS],
        [
            [spellings[key], evaluated.concept_names.get(key, ""), *([trained[key]] if trained else []), *cells([key])]
            for key in keys
        ],
        "Counts of images, the commonest gold concepts first.",
        is_wide=True,
    )
    bands: dict[int, list[str]] = {least: [] for least in BANDS}
    for key in keys:
        bands[max(least for least in BANDS if least <= (trained or gold)[key])].append(key)
    by_frequency = Table(
        "F1 by frequency",
        ["Images", "Concepts", *MATCH_HEADINGS],
        [[BANDS[least], len(held), *cells(held)] for least, held in bands.items() if held],
        "Concepts, pooled by how many training images have them."
        if trained
        else "Concepts, pooled by how many evaluated images have them, because no training labels were at hand.",
    )
    if not evaluated.curve:
        cause = "images were pooled" if evaluated.unit == "pool" else "this system has no threshold"
        return Section("Concepts", [by_frequency, by_concept], f"There is no threshold curve: {cause}.")
    return Section("Concepts", [by_frequency, _threshold_chart(evaluated), by_concept])


def _threshold_chart(evaluated: Evaluated) -> Chart:
    assert evaluated.curve
    name, f1, in_use = evaluated.curve
    best = max(f1, key=f1.__getitem__)
    return Chart(
        "Threshold curve",
        f"Threshold on the {name}",
        list(f1),
        [0, 0.2, 0.4, 0.6, 0.8, 1],
        {"F1": list(f1.values())},
        f"It peaks at {best:.2f}, with F1 {f1[best]:.3f}. A threshold picked from this curve flatters this split.",
        mark=None if in_use is None else (f"in use: {in_use:.2f}", max(in_use, 0)),
        level=("the system's own rule", evaluated.metrics["f1"]) if in_use is None else None,
    )


def _uses(labels: Iterable[Iterable[str]]) -> Counter[str]:
    return Counter(concept.upper() for concepts in labels for concept in concepts)
