"""Ready translations, from a table with the columns `text` and `translation`, and perhaps `question_id`."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from medanno.errors import InputError, some_of
from medanno.formats.forms import Question
from medanno.formats.forms.items import one_line
from medanno.formats.languages import base_language
from medanno.formats.tables.table import Table, read_table
from medanno.translators.base import Translator

COLUMNS = {
    "text": ("text", "question", "source_text", "original", "source"),
    "translation": ("translation", "text_en", "english", "en", "target"),
    "language": ("language", "lang"),
    "id": ("question_id",),
}


class TranslationTable(Translator):
    def check(self, source_language: str | None = None) -> None:
        self._table()

    def translate_questions(self, questions: Sequence[Question]) -> list[str]:
        foreign = [question for question in questions if base_language(question.text_language) != "en"]
        english = dict(zip(foreign, self._looked_up(foreign), strict=True))
        return [english.get(question, question.text) for question in questions]

    def _translations(self, texts: Sequence[str], language: str) -> dict[str, str]:
        return dict(zip(texts, self._looked_up([Question("", text, language=language) for text in texts]), strict=True))

    def _table(self) -> Table:
        return read_table(Path(self.name), COLUMNS, required=["text", "translation"])

    def _looked_up(self, questions: Sequence[Question]) -> list[str]:
        """Of the rows with a question's text, those with its id count; else those with no id; else all."""
        table, found = self._table(), []
        by_text: dict[str, list[tuple[str, int, str, str]]] = defaultdict(list)
        for row in table.rows:
            if any(row.cells[len(table.headings) :]):
                raise InputError(f"{table.place(row)}: more cells than headings. Quote cells that hold the delimiter.")
            text, english, language, id_ = (one_line(table.cell(row, column)) for column in COLUMNS)
            by_text[text] += [(english, row.line, base_language(language), id_)] if english else []
        for question in questions:
            language = base_language(question.text_language)
            rows = [row for row in by_text[one_line(question.text)] if not language or row[2] in ("", language)]
            own = [row for row in rows if row[3] in (question.id, question.field)] or [
                row for row in rows if not row[3]
            ]
            lines = {english: line for english, line, *_ in own or rows}
            if len(lines) > 1:
                raise InputError(
                    f"{self.name}, {table.row_word}s {some_of(lines.values(), 5, ' and ')}: translate "
                    f"{question.text!r} in different ways. Keep one, or tell them apart by a column question_id."
                )
            found.append(next(iter(lines), ""))
        if missing := {repr(question.text): 0 for question, own in zip(questions, found, strict=True) if not own}:
            raise InputError(
                f"{self.name}: lacks {len(missing)} translation(s): {some_of(missing, 3)}. Add their rows."
            )
        return found
