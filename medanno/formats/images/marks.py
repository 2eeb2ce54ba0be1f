"""Tables with a column for each concept, in which 1, 0 and -1 mark it as present, absent or uncertain."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from functools import cache
from typing import NamedTuple

from medanno.errors import InputError, some_of
from medanno.formats.images.label_table import HEADINGS, LabelColumns, column, heading_words
from medanno.formats.tables.table import Table, plain_heading
from medanno.progress import note_once, warn_once

BLANKS = ("", "nan", "na")
MARKS = {"1": 1, "1.0": 1, "true": 1, "0": 0, "0.0": 0, "false": 0, "-1": -1, "-1.0": -1} | dict.fromkeys(BLANKS, 0)
MARKS |= {f"{text}0": mark for text, mark in MARKS.items() if "." in text}
MARKS |= {text.replace(".", ","): mark for text, mark in MARKS.items()}
MARKS |= {text.replace("-", "\N{MINUS SIGN}"): mark for text, mark in MARKS.items()}
MARKS |= {"wahr": 1, "falsch": 0, "vrai": 1, "faux": 0}  # Excel's TRUE and FALSE in other languages.
NAMED_MARKS = MARKS | dict.fromkeys(("yes", "y", "ja", "oui", "si", "sí", "x", "+", "pos", "positive", "present"), 1)
NAMED_MARKS |= dict.fromkeys(("no", "n", "nein", "non", "-", "neg", "negative", "absent"), 0)
"""What a column that the user names may hold."""

LIKE_A_MARK = re.compile(r"-?[01]([.,]0+)?(e\+?0+|[^\w.,/-].*)?")
CLASS_HEADINGS = {*map(plain_heading, HEADINGS["concepts"]), "class", "classid", "category", "target", "y"}
DIAGNOSIS = re.compile("(diagnos[ie]s?|finding|patholog(y|ie)|disease|befund|class|category)s?")
COVARIATE = re.compile(
    "sex[eo]?|gender|geschlecht|portable|smok(er|ing)|raucher|(in|out)patient|icu|fold|train(ing)?|valid(ation)?"
    "|scanner|vendor|manufacturer|race|ethnicity|insur(ed|ance)|cohort|(ex|in)clude|reviewed|verified|consent|qc"
    "|deceased|died|mortality|survived|holdout|selected|annotated|label+ed|report|version|weiblich|m(ä|ae)nnlich"
    "|prior|previous|history|rotated|cropped|flipped|blurry"
)
"""A word of a heading that says that the column is no finding."""
COVARIATE_ALONE = re.compile(
    "(fe)?male|wom[ae]n|m[ae]n|age|adult|child|p(a?e)diatric|pregnan(t|cy)|view|ap|pa|frontal|lateral(ity)?|left|right"
    "|side|supine|erect|upright|position|projection|mobile|bedside|contrast|site|cent(er|re)|hospital|emergency|urgent"
    "|quality|usable|checked|val|dead|death|alive|follow|up|is|has|was|over|under|patient|image|flag|enhanced"
    "|split|test|set|m|f"
)
"""The same, if the heading has no other words: Lateral is no finding, but Lateral meniscus tear is."""
REMEDY = "Name the columns of concepts with --data.label_column"


class RowLabels(NamedTuple):
    """A row's concepts or captions, which are None if it has no label. `ImageSample` explains the other two."""

    labels: Sequence[str] | None
    marked: tuple[str, ...] = ()
    uncertain: tuple[str, ...] = ()


@cache
def is_no_finding(concept: str) -> bool:
    """Whether it is the label that chest X-ray sets give to a normal image."""
    return plain_heading(concept) in ("nofinding", "nofindings")


def without_contradiction(concepts: Collection[str]) -> list[str]:
    """No Finding gives way to any finding."""
    return [concept for concept in concepts if not is_no_finding(concept)] or list(concepts)


def mark_positions(table: Table) -> list[int]:
    """The columns that hold only marks, if there are several, or if the table has nothing else to label with."""
    cells = _free_columns(table)
    marked = [n for n, held in cells.items() if held and held.keys() <= MARKS.keys()]
    is_only = len(cells) == 1 and not table.positions.keys() & {"concepts", "captions"}
    return marked if len(marked) > 1 or (is_only and marked and not _holds_classes(table, marked[0])) else []


def is_covariate(heading: str) -> bool:
    words = [word for word in heading_words(heading) if len(word) > 1 or word == heading.lower()]
    return any(map(COVARIATE.fullmatch, words)) or (bool(words) and all(map(COVARIATE_ALONE.fullmatch, words)))


def is_one_finding(table: Table, position: int, named: LabelColumns) -> bool:
    """Whether the one column of labels marks the concept in its heading, and does not list concepts or classes."""
    if not table.headings or (_holds_classes(table, position) and not named.uncertain):
        return False
    cells = _filled_cells(table, position)
    is_numbered = any(re.fullmatch(r"[\d\s;|,]+(\.0)?", cell) for cell in cells.keys() - MARKS.keys())
    return _is_mostly_marks(cells) and not is_numbered


def unnamed_findings(table: Table) -> list[int]:
    """The columns of concepts in a table whose columns the user has not named. Raises unless they are beyond doubt."""
    if (own := table.positions.get("concepts")) is not None:
        _require_no_findings_beside(table, own)
        return []
    marked, free = mark_positions(table), _free_columns(table)
    if not marked and sum(map(_is_mostly_marks, free.values())) < 2:
        return []
    findings = [table.headings[n] for n in marked if not is_covariate(table.headings[n])]
    remedy = f"{REMEDY}, such as '[{','.join(findings or ['Edema', 'Mass'])}]'."
    if others := [table.headings[n] for n in marked if is_covariate(table.headings[n])]:
        raise InputError(f"{table.path}: 1 and 0 also fill {some_of(others)}, which may be no concept. {remedy}")
    for position, cells in free.items():
        heading, odd = table.headings[position], cells.keys() - MARKS.keys()
        if not odd or is_covariate(heading):
            continue
        if all(map(str.isdigit, odd)):  # A finding's grades start at 0, and are mostly that; a count of visits is not.
            is_damaged = "0" in cells and _is_mostly_marks(cells)
        else:
            is_damaged = _is_mostly_marks(cells) or (len(odd) <= 3 and not cells.keys().isdisjoint(NAMED_MARKS))
        if is_damaged or DIAGNOSIS.fullmatch(plain_heading(heading)):
            row, cell = next(p for p in zip(table.rows, column(table, position), strict=True) if p[1].lower() in odd)
            raise InputError(
                f"{table.place(row)}: {heading} is {cell!r}, not 1, 0, -1 or empty, so it may or may not be a concept. "
                f"Mend the cell, or choose. {remedy}"
            )
    if marked:
        note_once(f"{table.path}: the concepts are the columns {some_of(findings, 20)}.")
    return marked


def marked_concepts(table: Table, positions: Sequence[int], named: LabelColumns) -> list[RowLabels | None]:
    """Each row's concepts; None for a row to leave out."""
    labels: list[RowLabels | None] = []
    headings, counted = tuple(table.headings[n] for n in positions), {1, -1} if named.uncertain == "present" else {1}
    unlabelled = _unlabelled_rows(table, positions)
    for number, row in enumerate(table.rows):
        cells = [*row.cells, *[""] * len(table.headings)]
        marks = [NAMED_MARKS.get(cells[n].lower()) for n in positions]
        if None in marks:
            heading, cell = headings[marks.index(None)], cells[positions[marks.index(None)]]
            raise InputError(f"{table.place(row)}: {heading} is {cell!r}. As a concept, it must be 1, 0, -1 or empty.")
        if -1 in marks and not named.uncertain:
            raise InputError(
                f"{table.place(row)}: {headings[marks.index(-1)]} is -1, for uncertain. Say what that counts as: "
                "--data.uncertain absent, present, ignore to leave the cell out, or drop to leave the image out."
            )
        present = [heading for heading, mark in zip(headings, marks, strict=True) if mark in counted]
        ignored = [h for h, mark in zip(headings, marks, strict=True) if mark == -1 and named.uncertain == "ignore"]
        if number in unlabelled or len(ignored) == len(headings):
            labels.append(RowLabels(None))
        elif -1 in marks and named.uncertain == "drop":
            labels.append(None)
        else:
            labels.append(RowLabels(without_contradiction(present), headings, tuple(ignored)))
    return labels


def _unlabelled_rows(table: Table, positions: Sequence[int]) -> set[int]:
    """Those without a mark in any finding's column, chosen or not. A table may write no 0, and then has none."""
    rows = set(range(len(table.rows)))

    def keep_blank(columns: Sequence[int]) -> None:
        for n in columns:
            rows.intersection_update(row for row, cell in enumerate(column(table, n)) if cell.lower() in BLANKS)

    keep_blank(positions)
    marks = {NAMED_MARKS.get(cell) for n in positions if rows for cell in _filled_cells(table, n)}
    if not rows or (marks and 0 not in marks):
        return set()
    keep_blank([n for n in mark_positions(table) if not is_covariate(table.headings[n])])
    if rows:
        warn_once(f"{table.path}: {len(rows)} row(s) have neither 0 nor 1, so they are unlabelled, and not normal.")
    return rows


def _require_no_findings_beside(table: Table, position: int) -> None:
    """A column such as Label may only sum up the findings beside it, unless it lists them by name."""
    cells, heading = _filled_cells(table, position), table.headings[position]
    is_number = all(cell.isdigit() or cell in NAMED_MARKS for cell in cells)
    if not cells or not (is_number or plain_heading(heading) in ("label", "classname")):
        return
    free, listed = _free_columns(table), plain_heading("".join(cells))
    marked = [table.headings[n] for n, held in free.items() if {MARKS.get(cell) for cell in held} - {0, -1} == {1}]
    findings = [name for name in marked if not is_covariate(name)]
    if len(findings) > (not is_number) and not all(plain_heading(name) in listed for name in findings):
        raise InputError(
            f"{table.path}: the concepts may be in {heading}, or be the columns {some_of(findings)}. "
            f"{REMEDY}: {heading}, or '[{','.join(findings)}]'."
        )


def _free_columns(table: Table) -> dict[int, Counter[str]]:
    known = set(table.positions.values())
    return {n: _filled_cells(table, n) for n, heading in enumerate(table.headings) if heading and n not in known}


def _filled_cells(table: Table, position: int) -> Counter[str]:
    cells = Counter(map(str.lower, column(table, position)))
    return Counter({cell: count for cell, count in cells.items() if cell not in BLANKS})


def _is_mostly_marks(cells: Counter[str]) -> bool:
    marks = (cell for cell in cells if cell in NAMED_MARKS or LIKE_A_MARK.fullmatch(cell))
    return bool(cells) and 2 * sum(cells[mark] for mark in marks) >= cells.total()


def _holds_classes(table: Table, position: int) -> bool:
    """Under a heading that names no finding, 0 and 1 are two classes."""
    return plain_heading(table.headings[position]) in CLASS_HEADINGS
