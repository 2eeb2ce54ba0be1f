"""The sections that all tasks share: the scores, and what is left of them without leaks."""

from collections.abc import Collection
from typing import Any

from medanno.metrics.leaks import IDENTICAL, NEAR_COPY, REPEATED_CAPTION, SHARED_CASE, Audit
from medanno.metrics.sample_scores import SCORES, SET_SCORES
from medanno.report.evaluated import Evaluated
from medanno.report.parts import Score, Section, Table

SCORE_NAMES = {
    "f1": "F1",
    "precision": "Precision",
    "recall": "Recall",
    "normal_flagged": "Normal images flagged",
    "macro_auroc": "Mean AUROC",
    "rouge1": "ROUGE-1",
    "bleu_2021": "BLEU (2021)",
    "bleu": "BLEU",
    "supported": "Supported words",
    "concept_f1": "F1 of the concepts mentioned",
    "cider_d": "CIDEr-D",
    "bertscore": "BERTScore",
    "bertscore_precision": "BERTScore precision",
    "bertscore_recall": "BERTScore recall",
}
OTHER_MEASURES = {
    "secondary_f1": "F1 on ImageCLEF's secondary concepts",
    "images_with_empty_gold": "Normal images, which ImageCLEF's F1 leaves out",
    "pools": "Pools of images, each scored as one",
    "missing_images": "Images left out because their files are missing",
    "macro_precision": "Mean precision of a concept",
    "macro_recall": "Mean recall, or sensitivity, of a concept",
    "macro_f1": "Mean F1 of a concept",
    "macro_specificity": "Mean specificity of a concept",
    "macro_average_precision": "Mean average precision of a concept",
    "vocabulary_coverage": "Gold concepts that the model knows",
    "terminology_coverage": "Gold concepts that the terminology has",
    "shuffled_rouge1": "ROUGE-1 with the images shuffled",
    "shuffled_bleu_2021": "BLEU (2021) with the images shuffled",
    "shuffled_bleu": "BLEU with the images shuffled",
    "shuffled_supported": "Supported words with the images shuffled",
    "shuffled_concept_f1": "F1 of the concepts mentioned, with the images shuffled",
    "distinct": "Different captions, as a share of the images",
    "unfamiliar": "Images that are unlike all training images",
    "training_overlap": "{unit}s that the model was trained on",
    "case_overlap": "{unit}s whose patient or study the model was trained on",
    "tuning_overlap": "{unit}s that the model was tuned on",
}
LEAK_NAMES = {
    IDENTICAL: "identical image",
    NEAR_COPY: "near copy",
    SHARED_CASE: "shared case",
    REPEATED_CAPTION: "repeated caption",
}


def score_section(evaluated: Evaluated) -> Section:
    assert evaluated.scores
    metrics, groups = evaluated.metrics, len(set(evaluated.scores.groups))
    rows = []
    for name in [name for name in (*SCORES[evaluated.task], *SET_SCORES) if name in metrics]:
        ends = (metrics[f"{name}_low"], metrics[f"{name}_high"]) if f"{name}_low" in metrics else None
        low, high = ends or evaluated.scores.interval(name)
        baseline = metrics.get(f"baseline_{name}")
        rows.append([SCORE_NAMES[name], Score(metrics[name], low, high, baseline), interval_text(low, high), baseline])
    group = evaluated.unit if groups == len(evaluated.scores) else "form" if evaluated.task == "forms" else "case"
    note = f"Intervals go by the {groups:,} {group}s. The orange tick is the baseline, {evaluated.baseline_system}."
    texts = {name: text.format(unit=evaluated.unit.title()) for name, text in OTHER_MEASURES.items()}
    others = [[text, metrics[name]] for name, text in texts.items() if name in metrics]
    return Section(
        "Scores",
        [
            Table("Beside the baseline", ["Score", "Value", "95% interval", "Baseline"], rows, note),
            Table("Other measures", ["Measure", "Value"], others),
        ],
    )


def leak_section(evaluated: Evaluated, audit: Audit) -> Section:
    """The scores without each kind of leak; only the counts, if the split has no labels."""
    rows = [["All images", None, *_scores_without(evaluated, ())]]
    for kind, is_checked in audit.could_check.items():
        label, ids = f"With no {LEAK_NAMES[kind]}", audit.ids(kind)
        rows.append([label, len(ids), *_scores_without(evaluated, ids)] if is_checked else [label, "not checked"])
    if any(audit.could_check.values()):
        rows.append(["With none of those found", len(audit.ids()), *_scores_without(evaluated, audit.ids())])
    main, *others = (SCORE_NAMES[name] for name in SCORES[evaluated.task])
    headings = ["Images", "Leaked", "Left", *([main, "95% interval", "Baseline", *others] if evaluated.scores else [])]
    rows = [row + [None] * (len(headings) - len(row)) for row in rows]
    title = "Scores with and without leaked images" if evaluated.scores else "Leaked images"
    return Section("Leaks", [Table(title, headings, rows, audit.scope, is_wide=True)])


def _scores_without(evaluated: Evaluated, ids: Collection[str]) -> list[Any]:
    if not evaluated.scores or not evaluated.baseline:
        return [len(evaluated.samples) - len(ids)]
    scores, (main, *others) = evaluated.scores.without(ids), SCORES[evaluated.task]
    if not scores:
        return [0]
    is_whole = len(scores) == len(evaluated.scores)
    low, high = (evaluated.metrics[f"{main}_{end}"] for end in ("low", "high")) if is_whole else scores.interval(main)
    baseline = evaluated.baseline.without(ids).score(main)
    bar = Score(scores.score(main), low, high, baseline)
    return [len(scores), bar, interval_text(low, high), baseline, *map(scores.score, others)]


def interval_text(low: float, high: float) -> str:
    return f"{low:.3f} to {high:.3f}"
