"""One table for several evaluations, with paired bootstrap intervals for their differences."""

from collections.abc import Sequence
from typing import Any

from medanno.formats.run_folder import RANKS
from medanno.formats.tables.table import spreadsheet_text, table_text
from medanno.metrics.sample_scores import SCORES, SET_SCORES, SampleScores
from medanno.report.ranks import NAMED, auroc_differences, aurocs
from medanno.report.results import Result, leak_warnings

COMPARISON, CHECKPOINTS = "comparison.csv", "checkpoints.json"  # What `evaluate` writes for several checkpoints.
Row = dict[str, Any]
FIRST_COLUMNS = ("evaluation", "task", "samples", "compared_with")


def compare(results: Sequence[Result], without_leaks: bool = False) -> list[Row]:
    """A row for each, with its differences from the first evaluation that has the same samples and gold."""
    rows = []
    for number, result in enumerate(results):
        row: Row = {"evaluation": result.name, "task": result.task}
        if not result.metrics:
            rows.append(row | {"note": "Its split has no labels, so it has no scores."})
            continue
        peers = [other for other in results if _have_same_samples(result, other)]
        # One system's leaks are left out for all, or the scores would be of different images.
        leaked = {id_ for peer in peers if without_leaks and peer.samples for id_ in peer.samples.leaked_ids()}
        leaked |= {id_ for peer in peers if without_leaks for id_ in peer.leaked}
        samples = None if result.samples is None else result.samples.without(leaked)
        if without_leaks and not samples:
            cause = "Every image is leaked." if leaked else "It has no samples.csv, so leaks cannot be left out."
            rows.append(row | {"note": cause})
            continue
        row["samples"] = samples and len(samples)
        row |= _scores_of(samples) if leaked and samples else _stored_scores(result)
        row |= aurocs(result.ranking, leaked) if result.ranking else {}
        notes = [f"{len(leaked)} leaked images are left out."] if leaked else []
        notes += [] if without_leaks else leak_warnings(result.metrics, "its split")
        earlier = [other for other in results[:number] if other.metrics]
        if samples and (reference := peers[0]) is not result and reference.samples:
            row |= {"compared_with": reference.name, **_differences(samples, reference.samples.without(leaked))}
            if result.ranking and reference.ranking:
                row |= auroc_differences(result.ranking, reference.ranking, leaked)
            elif all("macro_auroc" in own.metrics for own in (result, reference)):
                notes.append(f"A difference in AUROC needs the {RANKS} of both. Evaluate again.")
        elif earlier:
            notes.append(_why_unpaired(result, earlier))
        rows.append(row | {"note": " ".join(notes)})
    return rows


def as_records(rows: Sequence[Row]) -> list[Row]:
    """All with the same keys, None where there is no value."""
    columns = dict.fromkeys([*FIRST_COLUMNS, *(key for row in rows for key in row if key != "note")])
    scores = [column for column in columns if f"{column}_difference" in columns or f"baseline_{column}" in columns]
    ordered = [key for name in scores for key in _columns_of(name) if key in columns]
    return [{key: row.get(key) for key in [*FIRST_COLUMNS, *ordered, *columns, "note"]} for row in rows]


def as_csv(rows: Sequence[Row]) -> str:
    records = as_records(rows)
    cells = ([spreadsheet_text(cell) if isinstance(cell, str) else cell for cell in row.values()] for row in records)
    return table_text(list(records[0]), cells)


def as_text(rows: Sequence[Row]) -> str:
    lines = [["score", "evaluation", "n", "value", "95% interval", "baseline", "difference", "95% interval", "from"]]
    for task in dict.fromkeys(row["task"] for row in rows if row.get("task")):
        keys = (key for row in rows for key in row if key.startswith(NAMED) and f"{key}_low" in row)
        named = dict.fromkeys(key for key in keys if not key.endswith("_difference"))
        for name in (*_score_names(task), *named):
            lines += [_line(row, name) for row in rows if row.get("task") == task and name in row]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    table = ["  ".join(map(str.ljust, line, widths)).rstrip() for line in lines] if len(lines) > 1 else []
    notes = [f"{row['evaluation']}: {row['note']}" for row in rows if row["note"]]
    if any(_is_clear(row, key) for row in rows for key in row):
        notes.insert(0, "* The interval of the difference does not hold 0.")
    return "\n\n".join(filter(None, map("\n".join, [table, notes])))


def _score_names(task: str) -> tuple[str, ...]:
    return (*SCORES[task], *SET_SCORES)


def _columns_of(name: str) -> list[str]:
    ends = ("", "_low", "_high")
    return [*(name + end for end in ends), f"baseline_{name}", *(f"{name}_difference{end}" for end in ends)]


def _have_same_samples(one: Result, other: Result) -> bool:
    if one.task != other.task or not one.samples or not other.samples:
        return False
    return (one.samples.ids, one.samples.gold_digests) == (other.samples.ids, other.samples.gold_digests)


def _stored_scores(result: Result) -> Row:
    keys = [key for name in _score_names(result.task) for key in _columns_of(name)]
    return {key: result.metrics[key] for key in keys if key in result.metrics}


def _scores_of(samples: SampleScores) -> Row:
    row: Row = {}
    for name in samples.names:
        row |= dict(zip(_columns_of(name), [samples.score(name), *samples.interval(name)], strict=False))
    return row


def _differences(samples: SampleScores, reference: SampleScores) -> Row:
    row = {}
    for name in min(samples.names, reference.names, key=len):
        row[f"{name}_difference"] = samples.score(name) - reference.score(name)
        row[f"{name}_difference_low"], row[f"{name}_difference_high"] = samples.difference_interval(reference, name)
    return row


def _why_unpaired(result: Result, earlier: Sequence[Result]) -> str:
    same_task = [other for other in earlier if other.task == result.task]
    if not same_task:
        return f"It is of another task than {earlier[0].name}: {result.task}, not {earlier[0].task}."
    other = same_task[0]
    if not result.samples or not other.samples:
        lacking = other.name if result.samples else "it"
        return (
            f"No paired difference from {other.name}: {lacking} has no samples.csv, and its predictions cannot be "
            "scored again from the data in its config.yaml. Evaluate it again."
        )
    if result.samples.ids == other.samples.ids:
        return f"It has the ids of {other.name}, but other gold labels, so their scores cannot be compared."
    shared = len({*result.samples.ids} & {*other.samples.ids})
    return f"It is of other samples than {other.name} ({shared} in common), so their scores cannot be compared."


def _line(row: Row, name: str) -> list[str]:
    def number(key: str, style: str = ".3f") -> str:
        return "" if row.get(key) is None else format(row[key], style)

    def ends(key: str, style: str = ".3f") -> str:
        return f"{number(f'{key}_low', style)} to {number(f'{key}_high', style)}" if f"{key}_low" in row else ""

    difference = f"{name}_difference"
    return [
        *(name, row["evaluation"], number("samples", "d"), number(name), ends(name), number(f"baseline_{name}")),
        number(difference, "+.3f") + " *" * _is_clear(row, name),
        ends(difference, "+.3f"),
        row["compared_with"] if difference in row else "",
    ]


def _is_clear(row: Row, name: str) -> bool:
    return row.get(f"{name}_difference_low", 0) > 0 or row.get(f"{name}_difference_high", 0) < 0
