"""Text is read as it was written, whatever it starts with."""

from pathlib import Path

import pytest

from medanno.formats.text import decode

UNICODE = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be"]


@pytest.mark.parametrize("encoding", UNICODE)
@pytest.mark.parametrize("text", ["SpO₂ gemessen?\nPuls\n", "≥3 °C\n", "☐ ja ☐ nein\n", "身高\n体重\n"])
def test_text_may_start_with_symbols(text, encoding):
    assert decode(text.encode(encoding), Path("form.txt")) == text


@pytest.mark.parametrize("encoding", [*UNICODE, "cp1252"])
@pytest.mark.parametrize("end", ["", "\n"])  # Only an even number of bytes can pass for UTF-16.
@pytest.mark.parametrize("text", ["C0000005,Itch\nC1,Ménière", "Nausées", "m² BSA", "de:PT01050A\tWie HÄUFIG?"])
def test_western_text_is_not_taken_for_another_encoding(text, end, encoding):
    assert decode((text + end).encode(encoding), Path("form.txt")) == text + end
