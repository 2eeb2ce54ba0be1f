"""A table that is streamed gives what it gives when it is read whole."""

import csv
import gzip
import io
import random
import tracemalloc
import zipfile

import pytest

from medanno.errors import InputError
from medanno.formats import large_text
from medanno.formats.preview import PREVIEW_BYTES
from medanno.formats.tables import streamed
from medanno.formats.tables.table import read_table
from medanno.formats.terminologies import Name, read_names
from tests.formats.terminology_samples import OMOP

COLUMNS = {"id": ("concept_id",), "name": ("name",)}
WORDS = ["itch", "mäßig", "a, b; c", "two\nlines", '5" needle', '"mild"', "a\xa0b", "x|y\tz"]


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    monkeypatch.setattr(large_text, "MIN_STREAMED_BYTES", 0)
    monkeypatch.setattr(large_text, "BLOCK_CHARACTERS", 120)
    monkeypatch.setattr(streamed, "PART_ROWS", 25)


def saved_table(rng):
    delimiter, buffer = rng.choice("\t|,;"), io.StringIO()
    buffer.write(rng.choice(["", f"sep={delimiter}\n", "Our terms\n\n"]))
    quoting, end = rng.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]), rng.choice(["\n", "\r\n", "\r\r\n"])
    writer = csv.writer(buffer, delimiter=delimiter, quoting=quoting, lineterminator=end)
    header = ["concept_id", "name"]
    writer.writerow(header)
    for number in range(100):
        writer.writerow(rng.choices([[f"C{number}", rng.choice(WORDS)], [], header], [20, 1, 1])[0])
    buffer.write(rng.choice(["", f'C100{delimiter}a bare 5" quote']))
    return buffer.getvalue().encode(rng.choice(["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "cp1252"]))


@pytest.mark.parametrize("seed", range(60))
def test_the_parts_hold_the_whole_tables_rows_and_lines(tmp_path, seed):
    rng, path = random.Random(seed), tmp_path / "terms.csv"
    path.write_bytes(rng.choice([bytes, gzip.compress])(saved_table(rng)))
    whole, parts = read_table(path, COLUMNS, COLUMNS), list(streamed.table_parts(path, COLUMNS, COLUMNS))
    assert len(parts) > 2
    assert [row for part in parts for row in part.rows] == whole.rows
    assert all(part.positions == whole.positions for part in parts)


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
@pytest.mark.parametrize("position", [PREVIEW_BYTES - 1, PREVIEW_BYTES + 99, 2 * PREVIEW_BYTES - 1])
def test_the_first_accent_may_come_late(tmp_path, encoding, position):
    path, start = tmp_path / "terms.csv", "concept_id,name\n" + "C1,itch\n" * (position // 8 - 4)
    path.write_bytes((start + "C2,".ljust(position - len(start)) + "Ödem\n" + "C3,pain\n" * 9000).encode(encoding))
    assert Name("C2", "Ödem", "", "C2") in read_names([path])


def test_a_late_row_of_a_table_without_a_header_may_have_more_cells(tmp_path, capsys):
    path = tmp_path / "terms.tsv"
    path.write_text("C1\titch\n" * 60 + "C2\tpain\tNCI\n")
    assert list(read_names([path]))[-2:] == [Name("C1", "itch", "", "C1"), Name("C2", "pain", "NCI", "C2")]
    (warning,) = capsys.readouterr().err.splitlines()
    assert warning.endswith("has no header, so its columns are read as concept_id, name, source.")


def test_a_late_row_of_a_table_without_a_header_must_start_with_an_id(tmp_path):
    path = tmp_path / "terms.csv"
    path.write_text("C1,itch\n" * 60 + "Total rows,60\n")
    with pytest.raises(InputError, match="is not a terminology"):
        list(read_names([path]))


def test_a_gzip_is_as_large_as_it_unpacks(tmp_path, monkeypatch):
    monkeypatch.setattr(large_text, "MIN_STREAMED_BYTES", 400)
    path = tmp_path / "terms.csv.gz"
    path.write_bytes(gzip.compress(b"concept_id,name\n" + b"C1,itch\n" * 60))
    assert [len(part.rows) for part in streamed.table_parts(path, COLUMNS, COLUMNS)] == [24, 25, 11]


@pytest.mark.parametrize(
    ("row", "message"), [('C2,"pain\n', "line 62: a double quote is out of place"), ("C2,\n", "line 62: .* no name")]
)
def test_a_late_fault_is_named_by_its_line(tmp_path, row, message):
    path = tmp_path / "terms.csv"
    path.write_text("concept_id,name\n" + "C1,itch\n" * 60 + row + "C3,cough\n" * 60)
    with pytest.raises(InputError, match=message):
        list(read_names([path]))


def test_a_large_table_in_a_zip_is_read(tmp_path):
    with zipfile.ZipFile(path := tmp_path / "concepts.zip", "w") as archive:
        archive.writestr("CONCEPT.csv", OMOP)
    assert [name.name for name in read_names([path])] == ['Itch "mild"', "Itch cream", "Skin itch"]


@pytest.mark.parametrize("end", ["\n", "\r"])
def test_a_table_of_names_is_not_held_in_memory(tmp_path, monkeypatch, end):
    monkeypatch.setattr(large_text, "BLOCK_CHARACTERS", 10_000)
    path = tmp_path / "terms.csv"
    path.write_text(
        "concept_id,name\n" + "".join(f'C{n},"name {n},{" long" * 50}"\n' for n in range(20_000)), newline=end
    )
    tracemalloc.start()
    count = sum(1 for _ in read_names([path]))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert count == 20_000
    assert peak < path.stat().st_size / 2
