"""Ready translations, from a table with the columns `text` and `translation`."""

from collections.abc import Sequence
from pathlib import Path

from medanno.errors import InputError, some_of
from medanno.formats.forms.items import one_line
from medanno.formats.languages import base_language
from medanno.formats.tables.table import Table, read_table
from medanno.translators.base import Translator

COLUMNS = {
    "text": ("text", "question", "source_text", "original", "source"),
    "translation": ("translation", "text_en", "english", "en", "target"),
    "language": ("language", "lang"),
}


class TranslationTable(Translator):
    def check(self, source_language: str | None = None) -> None:
        self._table()

    def _table(self) -> Table:
        return read_table(Path(self.name), COLUMNS, required=["text", "translation"])

    def _translations(self, texts: Sequence[str], language: str) -> dict[str, str]:
        table = self._table()
        found: dict[str, dict[str, int]] = {one_line(text): {} for text in texts}  # Each translation, and its line.
        for row in table.rows:
            if any(row.cells[len(table.headings) :]):
                raise InputError(f"{table.place(row)}: more cells than headings. Quote cells that hold the delimiter.")
            text, english, stated = (one_line(table.cell(row, column)) for column in COLUMNS)
            fits = not stated or not language or base_language(stated) == base_language(language)
            if english and fits and text in found:
                found[text].setdefault(english, row.line)
        if missing := [repr(text) for text, own in found.items() if not own]:
            raise InputError(
                f"{self.name}: lacks {len(missing)} translation(s): {some_of(missing, 3)}. Add their rows."
            )
        for text, own in found.items():
            if len(own) > 1:
                raise InputError(
                    f"{self.name}, {table.row_word}s {some_of(own.values(), 5, ' and ')}: translate {text!r} in "
                    "different ways. Keep one."
                )
        return {text: next(iter(found[one_line(text)])) for text in texts}
