"""The single cases that a report's script lists, within a budget of bytes."""

import base64
import io
from collections import defaultdict
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import repeat
from typing import Any

import numpy as np
from jinja2.utils import htmlsafe_json_dumps

from medanno.errors import InputError
from medanno.formats.images.folder import ImageSample
from medanno.formats.images.pictures import open_image
from medanno.metrics.leaks import COPIES, Leak
from medanno.metrics.sample_scores import SCORES, answer_of, gold_of
from medanno.predictions import Attention
from medanno.report.captions import caption_case
from medanno.report.evaluated import Evaluated
from medanno.report.summary import LEAK_NAMES

TEXT_BYTES, PICTURE_BYTES = 8_000_000, 7_000_000
PICTURED_CASES, PICTURED_COPIES, NEIGHBOURS = 300, 30, 3
THUMBNAIL_SIDE, NEIGHBOUR_SIDE = 176, 96
MAX_TEXT, MAX_NEIGHBOUR_TEXT = 3000, 160

Case = dict[str, Any]


def case_data(evaluated: Evaluated) -> dict[str, Any]:
    """`cases`, and in `training` the training images that they name. The best and worst get room first."""
    scores = evaluated.scores
    score_of = dict(zip(scores.ids, scores.each(SCORES[evaluated.task][0]), strict=True)) if scores else {}
    leaks_of = defaultdict(list)
    for leak in evaluated.audit.leaks if evaluated.audit else ():
        leaks_of[leak.id].append(leak)
    pairs = sorted(zip(evaluated.samples, evaluated.predictions, strict=True), key=lambda p: score_of.get(p[0].id, 0))
    pairs = _from_both_ends([p for p in pairs if p[0].id in score_of]) + [p for p in pairs if p[0].id not in score_of]
    copies = set([id_ for id_, leaks in leaks_of.items() if any(map(_is_copy, leaks))][:PICTURED_COPIES])
    pairs.sort(key=lambda pair: pair[0].id not in copies)

    at_hand = evaluated.audit.training if evaluated.audit else {}
    cases: list[Case] = []
    training: dict[str, Case] = {}
    room = TEXT_BYTES
    for sample, prediction in pairs:
        case = _case(evaluated, sample, prediction, score_of.get(sample.id), leaks_of[sample.id])
        new = {id_: _training_text(evaluated, at_hand[id_]) for id_ in _named(case) - training.keys() if id_ in at_hand}
        if (room := room - _size([case, new])) < 0:
            break
        cases.append(case)
        training |= new

    pictured = list(zip(cases, pairs[:PICTURED_CASES] * (evaluated.task != "forms"), strict=False))
    named = sorted({id_ for case, _ in pictured for id_ in _named(case) if id_ in training})
    with ThreadPoolExecutor(8) as pool:  # Pillow releases the GIL.
        large = list(pool.map(_thumbnail, (sample for _, (sample, _) in pictured), repeat(THUMBNAIL_SIDE)))
        smaller = dict(zip(named, pool.map(_thumbnail, map(at_hand.get, named), repeat(NEIGHBOUR_SIDE)), strict=True))
    room = PICTURE_BYTES
    for (case, (_, prediction)), picture in zip(pictured, large, strict=True):
        maps = getattr(prediction, "attention", None) or getattr(prediction, "heat_maps", None)
        own = {"picture": picture, **_attention(maps)}
        small = {id_: smaller[id_] for id_ in _named(case) if id_ in training and "picture" not in training[id_]}
        if (room := room - _size([own, small])) < 0:
            break
        case |= own
        for id_, picture in small.items():
            training[id_]["picture"] = picture
    return {"cases": sorted(cases, key=lambda case: case["id"]), "training": training}


def clipped(text: str, most: int = MAX_TEXT) -> str:
    return text if len(text) <= most else f"{text[: most - 1]}…"


def _case(evaluated: Evaluated, sample: Any, prediction: Any, score: float | None, leaks: Sequence[Leak]) -> Case:
    """`gold` and `predicted` are lists of [text, whether the other has it, perhaps an id and a score]."""
    gold, answer = gold_of(evaluated.task, sample), answer_of(evaluated.task, prediction)
    case: Case = {"id": sample.id, "score": None if score is None else round(score, 3)}
    if evaluated.task == "forms":
        return case | _question(evaluated, sample, prediction)
    if evaluated.task == "captions":
        case |= caption_case(sample, prediction, clipped)
    else:
        right, given = set(map(str.upper, gold or ())), set(map(str.upper, answer))
        case["gold"] = gold and [_concept(evaluated, id_, id_.upper() in given) for id_ in gold]
        case["predicted"] = [_concept(evaluated, id_, id_.upper() in right, s) for id_, s in prediction.scores.items()]
    nearest = {near.id: near.similarity for near in sorted(prediction.neighbours, key=lambda near: near.similarity)}
    neighbours = sorted(nearest.items(), key=lambda pair: (-pair[1], pair[0]))[:NEIGHBOURS]
    related = [[id_, f"cosine {cosine:.3f}"] for id_, cosine in neighbours]
    related += [[source, "source of the caption"]] if (source := getattr(prediction, "source", "")) else []
    related += [[leak.other, LEAK_NAMES[leak.kind]] for leak in leaks if _is_copy(leak) and leak.other]
    tags = list(filter(None, [sample.case and f"case {sample.case}", prediction.note]))
    tags += [f"{concept} is uncertain, and not scored" for concept in sample.uncertain]
    return case | {"tags": tags, "related": related, "leaks": [LEAK_NAMES[leak.kind] for leak in leaks]}


def _question(evaluated: Evaluated, question: Any, prediction: Any) -> Case:
    def chips(annotations: Sequence[Any]) -> list[list[Any]]:
        right = question.gold or ()
        return [_chip(held.name, held.concept_id in right, held.concept_id, held.score) for held in annotations]

    names, chosen = evaluated.concept_names, prediction.concepts
    candidates = prediction.by_size[max(prediction.by_size)] if prediction.by_size else []
    return {
        "question": clipped(question.text),
        "tags": list(filter(None, [question.form, question.language])),
        "gold": question.gold and [_chip(names.get(id_, ""), id_ in chosen, id_) for id_ in question.gold],
        "predicted": chips(prediction.annotations),
        "candidates": chips([held for held in candidates if held.concept_id not in chosen]),
    }


def _concept(evaluated: Evaluated, id_: str, is_shared: bool, score: float | None = None) -> list[Any]:
    return _chip(evaluated.concept_names.get(id_.upper(), ""), is_shared, id_, score)


def _chip(name: str, is_shared: bool, id_: str, score: float | None = None) -> list[Any]:
    return [clipped(name), int(is_shared), id_, *([] if score is None else [round(score, 2)])]


def _training_text(evaluated: Evaluated, sample: ImageSample) -> Case:
    names = (evaluated.concept_names.get(concept.upper(), concept) for concept in sample.concepts or ())
    text = sample.caption or "" if evaluated.task == "captions" else "; ".join(names)
    return {"text": clipped(text, MAX_NEIGHBOUR_TEXT)}


def _thumbnail(sample: ImageSample, side: int) -> str:
    """A data URI. Empty without a readable image, which a system with no encoder does not need."""
    if sample.image is None:
        return ""
    try:
        picture = open_image(sample.image, keep_grey=True)
    except InputError:
        return ""
    picture.thumbnail((side, side))
    buffer = io.BytesIO()
    picture.save(buffer, "JPEG", quality=75, optimize=True, comment=b"")
    return f"data:image/jpeg;base64,{base64.b64encode(buffer.getvalue()).decode()}"


def _attention(attention: Attention | None) -> Case:
    """A byte for each cell of each map, which is scaled to its own maximum."""
    if attention is None or not attention.words:
        return {}
    levels = (255 * attention.maps / attention.maps.max(axis=(1, 2), keepdims=True)).round().astype(np.uint8)
    cells = base64.b64encode(levels.tobytes()).decode()
    return {"attention": {"words": attention.words, "shape": levels.shape[1:], "cells": cells}}


def _from_both_ends(items: list[Any]) -> list[Any]:
    return [items[-1 - number // 2 if number % 2 else number // 2] for number in range(len(items))]


def _is_copy(leak: Leak) -> bool:
    return leak.kind in COPIES


def _named(case: Case) -> set[str]:
    return {id_ for id_, _ in case.get("related", ())}


def _size(data: Any) -> int:
    return len(as_json(data).encode())


def as_json(data: Any) -> str:
    """Safe within a <script>: no < is left in it."""
    return htmlsafe_json_dumps(data, ensure_ascii=False, separators=(",", ":"), sort_keys=True)
