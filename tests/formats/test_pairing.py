"""Decisions follow their questions through edits of the form. The forms are model-written."""

import csv
import json
import random
from dataclasses import dataclass, replace
from itertools import count

import pytest

from medanno.formats.forms.annotations import read_coded, read_current
from medanno.formats.forms.coded import Annotation
from medanno.formats.forms.folder import shown_questions
from medanno.formats.review.merging import Proposal
from tests.formats.sheets import decide, rows_in, run, save

SECTIONS = ["", "Chest", "Abdomen"]


def rerun(sheet, *forms, **reading):
    questions = shown_questions(forms, reading.get("language"), None, None, reading.get("options", False))
    return run(sheet, *(Proposal(q, [Annotation("X:0", "Any")], []) for q in questions))


def lines(path, *texts):
    path.write_text("\n".join(texts))
    return path


def confirmed(sheet):
    return {id_: "".join(question.confirmed) for id_, question in read_current(sheet).items()}


@dataclass(frozen=True)
class Field:
    id: str
    text: str
    section: str
    decision: str = ""  # Each is another concept, so that it tells which question it was made for.


def edited(fields, draw, numbers, has_twins):
    fields, at, edit = (
        list(fields),
        draw.randrange(len(fields)),
        draw.choice(["insert", "move", "rename", "reword", "delete"]),
    )
    if edit == "insert":
        text = draw.choice(["Other", "Since when?"]) if has_twins else f"Question {next(numbers)}"
        fields.insert(at, Field(f"v{next(numbers)}", text, draw.choice(SECTIONS)))
    elif edit == "move":
        field, section = fields.pop(at), draw.choice([None, *SECTIONS])
        is_same = section in (None, field.section)
        fields.insert(
            draw.randint(0, len(fields)),
            field if is_same else Field(f"v{next(numbers)}" if has_twins else field.id, field.text, section),
        )
    elif edit == "rename":
        fields[at] = replace(fields[at], id=f"v{next(numbers)}")
    elif edit == "reword":
        fields[at] = replace(fields[at], text=f"Question {next(numbers)}", decision="")
    elif len(fields) > 4:
        del fields[at]
    return fields


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize("kind", ["text", "numbered table", "table", "table with twins"])
def test_random_edits_lose_no_decision_and_move_none_to_another_question(tmp_path, kind, seed):
    draw, numbers, sheet, made = random.Random(seed), count(1), tmp_path / "review.csv", {}
    fields = [Field(f"v{n}", f"Question {n}", draw.choice(SECTIONS)) for n in (next(numbers) for _ in range(8))]
    form = tmp_path / ("form.txt" if kind == "text" else "form.csv")
    for _ in range(12):
        ids = [field.id if kind.startswith("table") else str(n) for n, field in enumerate(fields, 1)]
        if draw.random() < 0.2:
            form.unlink(missing_ok=True)
            form = form.with_stem(f"form{next(numbers)}")
        if kind == "text":
            lines(form, *(field.text for field in fields))
        else:
            with form.open("w", newline="") as file:
                rows = ([id_, field.text, field.section] for id_, field in zip(ids, fields, strict=True))
                csv.writer(file).writerows([["id", "text", "section"], *rows])
        found = confirmed(rerun(sheet, form))
        assert list(found) == ids
        assert sorted(row["decision"] for row in rows_in(sheet) if row["decision"]) == sorted(made)
        for id_, field in zip(ids, fields, strict=True):
            meaning = field.text, "" if kind == "text" else field.section
            # A question that has come back to the section of an earlier decision has that decision again.
            assert found[id_] == field.decision or (not field.decision and made[found[id_]] == meaning)
        assert len(taken := list(filter(None, found.values()))) == len(set(taken))
        rows = rows_in(sheet)
        for at, (id_, field) in enumerate(zip(ids, fields, strict=True)):
            if not (decision := found[id_]) and draw.random() < 0.7:
                made[decision := f"X:{next(numbers)}"] = field.text, "" if kind == "text" else field.section
                next(row for row in rows if row["question_id"] == id_)["decision"] = decision
            fields[at] = replace(field, decision=decision)
        draw.shuffle(rows)
        save(sheet, rows)
        for _ in range(1 if kind == "table with twins" else draw.randint(1, 3)):
            fields = edited(fields, draw, numbers, kind == "table with twins")


@pytest.mark.parametrize(
    ("later", "expected"),
    [
        ("Weight|Cough|Since when?|Fever|Since when?", ["", "X:1", "X:2", "X:3", "X:4"]),
        ("Fever|Since when?|Cough|Since when?", ["X:3", "X:4", "X:1", "X:2"]),
        ("Fever|Since when?", ["X:3", "X:4"]),
        ("Cough|Rash|Since when?|Fever|Since when?", ["X:1", "", "", "X:3", "X:4"]),
    ],
)
def test_numbered_questions_with_one_wording_go_by_the_question_before(tmp_path, later, expected):
    sheet = rerun(tmp_path / "review.csv", lines(tmp_path / "form.txt", "Cough", "Since when?", "Fever", "Since when?"))
    decide(sheet, {f"{n} X:0": f"X:{n}" for n in range(1, 5)})
    for _ in range(2):
        assert list(confirmed(rerun(sheet, lines(tmp_path / "form.txt", *later.split("|")))).values()) == expected


def test_a_copy_beside_its_original_takes_no_decision_from_it(tmp_path):
    (tmp_path / "a").mkdir()
    sheet = rerun(tmp_path / "review.csv", lines(tmp_path / "a/baseline.txt", "Cough", "Fever"))
    decide(sheet, {"1 X:0": "X:1", "2 X:0": "reject"})
    found = read_current(rerun(sheet, lines(tmp_path / "followup.txt", "Cough", "Fever")))
    assert {id_: (own.concepts, bool(own.confirmed)) for id_, own in found.items()} == {
        "1": (("X:1",), False),
        "2": ((), False),
        "baseline.txt:1": (("X:1",), True),
        "baseline.txt:2": ((), False),
    }


def test_what_a_run_has_not_read_is_not_taken_for_removed(tmp_path):
    form = lines(tmp_path / "form.csv", "id,text,language,options", "a,Pain,en,Chest|Back", "b,Husten,de,")
    sheet = decide(rerun(tmp_path / "review.csv", form, options=True), {"a#1 X:0": "X:1", "b X:0": "X:2"})
    for _ in range(2):
        assert confirmed(rerun(sheet, form, language="en")) == {"a": "", "a#1": "X:1", "a#2": "", "b": "X:2"}


def test_a_section_counts_in_any_language_and_an_option_goes_with_its_question(tmp_path):
    rows = ["id,text,section,language,options", "a,BMI,Body,en,High", "a,BMI,Körper,de,High"]
    sheet = rerun(tmp_path / "review.csv", form := lines(tmp_path / "form.csv", *rows), language="en", options=True)
    decide(sheet, {"a X:0": "X:1", "a#1 X:0": "X:2"})
    assert confirmed(rerun(sheet, form, language="de", options=True)) == {"a": "X:1", "a#1": "X:2"}
    lines(form, *(row.replace("BMI", "Puls") for row in rows))
    assert confirmed(rerun(sheet, form, language="de", options=True)) == {"a": "", "a#1": ""}
    assert [own.confirmed for own in read_coded(sheet) if own.is_outdated] == [{"X:1"}, {"X:2"}]


def nested(path, *titles, kind="group", text="Cough"):
    item = {"linkId": "q", "type": "boolean", "text": text}
    for title in reversed(titles):
        item = {"linkId": title, "type": kind, "text": title, "item": [item]}
    return lines(path / "form.json", json.dumps({"resourceType": "Questionnaire", "item": [item]}))


@pytest.mark.parametrize(
    ("before", "after", "how", "is_kept"),
    [
        (["Patient", "Symptoms"], ["Mother", "Symptoms"], {}, False),
        (["Symptoms"], ["Mother", "Symptoms"], {}, False),
        ([], ["Rash"], {"kind": "boolean"}, False),
        (["Patient", "Symptoms"], ["Patient", "Symptoms"], {"text": "cough?"}, True),
    ],
)
def test_an_outer_group_and_a_new_parent_count_but_a_question_mark_does_not(tmp_path, before, after, how, is_kept):
    sheet = decide(rerun(tmp_path / "review.csv", nested(tmp_path, *before)), {"q X:0": "accept"})
    assert bool(confirmed(rerun(sheet, nested(tmp_path, *after, **how)))["q"]) == is_kept


def test_version_1_has_only_the_inner_section(tmp_path):
    sheet = rerun(tmp_path / "review.csv", form := nested(tmp_path, "Patient", "Symptoms"))
    old = {"section": "Symptoms", "review_format": "1", "decision": "accept", "file_path": ""}
    save(sheet, [row | old for row in rows_in(sheet)])
    assert confirmed(rerun(sheet, form)) == {"q": "X:0"}
