"""report.html: one file that needs no other, and whose policy lets the browser fetch nothing."""

import base64
import hashlib
from functools import cache
from importlib.resources import files
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined, Template

from medanno import __version__
from medanno.formats.atomic import write_text
from medanno.metrics.sample_scores import SCORES
from medanno.report.captions import caption_section
from medanno.report.cases import as_json, case_data, clipped
from medanno.report.concepts import concept_section
from medanno.report.diagnostic import diagnostic_section
from medanno.report.evaluated import Evaluated
from medanno.report.forms import form_section
from medanno.report.parts import MAX_ROWS, Chart, Curves, Score
from medanno.report.summary import SCORE_NAMES, leak_section, score_section

TASK_SECTIONS = {"concepts": concept_section, "captions": caption_section, "forms": form_section}


def write_report(path: Path, evaluated: Evaluated) -> None:
    sections = [score_section(evaluated)] if evaluated.scores else []
    sections += [leak_section(evaluated, evaluated.audit)] if evaluated.audit else []
    sections += [diagnostic_section(evaluated)] if evaluated.scores and evaluated.matrix else []
    sections += [TASK_SECTIONS[evaluated.task](evaluated)] if evaluated.scores else []
    data, script = case_data(evaluated), _asset("report.js")
    page = _template().render(
        evaluated=evaluated,
        sections=sections,
        main_score=SCORE_NAMES[SCORES[evaluated.task][0]],
        listed=len(data["cases"]),
        pictured=sum(bool(case.get("picture")) for case in data["cases"]),
        data=as_json(data),
        style=_asset("report.css"),
        script=script,
        script_digest=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )
    write_text(path, page)


def _asset(name: str) -> str:
    return (files("medanno.report") / "assets" / name).read_text("utf-8")


@cache
def _template() -> Template:
    loader = PackageLoader("medanno.report", "assets")
    jinja = Environment(loader=loader, autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True)
    jinja.globals.update(version=__version__, most_rows=MAX_ROWS)
    jinja.filters.update(clipped=clipped)
    jinja.tests.update(curves=lambda part: isinstance(part, Curves))
    jinja.tests.update(chart=lambda part: isinstance(part, Chart), score=lambda cell: isinstance(cell, Score))
    return jinja.get_template("report.html.jinja")
