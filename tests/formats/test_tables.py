import csv
import gzip
import io
import re
import unicodedata
import zipfile

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import Phase, assume, given, settings
from hypothesis import strategies as st

from medanno import InputError
from medanno.formats import limits
from medanno.formats.archives import open_unpacked
from medanno.formats.images.labels import read_captions, read_concepts, read_ids
from medanno.formats.images.run_files import FORMATS, write_run
from medanno.formats.preview import preview
from medanno.formats.tables.table import read_table, write_table
from medanno.formats.text import stated_encoding
from tests.support import python, read_cases

COLUMNS = {"id": ["question_id"], "text": ["text"]}
seeded = settings(derandomize=True, database=None, deadline=None, max_examples=30, phases=[Phase.generate])
cells = st.text("aé€ ,;|\t\"'\n-", max_size=8).map(str.strip) | st.sampled_from(["007", "NA", "1e5", "=A1"])
bodies = st.lists(st.tuples(st.sampled_from(["007", "NA", "1e5", "é 1"]), cells), min_size=1, max_size=5)


def pairs(path):
    table = read_table(path, COLUMNS, required=["id", "text"])
    return [(table.cell(row, "id"), table.cell(row, "text")) for row in table.rows]


def workbook(path, **sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    book.save(path)
    return path


def zipped(**files):
    with zipfile.ZipFile(content := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in files.items():
            archive.writestr(name, data)
    return content.getvalue()


@pytest.fixture(scope="module")
def scratch(tmp_path_factory):
    return tmp_path_factory.mktemp("tables") / "table.xlsx"  # Only the content tells the format.


@settings(seeded, max_examples=150)
@given(bodies, st.data())
def test_a_table_reads_the_same_however_it_is_saved(scratch, body, data):
    def pick(*choices):
        return data.draw(st.sampled_from(choices))

    rows = [pick(("question_id", "text"), (" Question ID", "TEXT ")), *body]
    rows = [list(row) for row in rows] if pick(True, False) else [list(row[::-1]) for row in rows]
    if pick(False, True):
        rows = [[index or pick("", "Unnamed: 0"), *row] for index, row in enumerate(rows)]
    rows = [*pick([], [["Text"], []], [["Exported, 2024", ""]]), *rows, *pick([], [[], ["", ""]])]
    delimiter, encoding = pick(*",;\t|"), pick("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "cp1252")
    assume(delimiter in ",;" or not any(re.search(r"\n\S+ *[\t|]", text) for _, text in body))  # As if two rows.
    (text := io.StringIO()).write(pick("", f"sep={delimiter}\r\n"))
    options = {"lineterminator": pick("\n", "\r\n"), "quoting": pick(csv.QUOTE_MINIMAL, csv.QUOTE_ALL)}
    csv.writer(text, delimiter=delimiter, **options).writerows(rows)
    content = unicodedata.normalize("NFC" if encoding == "cp1252" else pick("NFC", "NFD"), text.getvalue()).encode(
        encoding
    )
    scratch.write_bytes(pick(content, gzip.compress(content, mtime=0), zipped(table=content)))
    with stated_encoding("cp1252"):  # Random letters show no code page.
        assert pairs(scratch) == body


@seeded
@given(bodies)
def test_workbooks_parquet_files_and_our_own_tables_read_back(scratch, body):
    workbook(scratch, Notes=[["Read me"]], Data=[["Title"], [], ["question_id", "text"], *body])
    assert pairs(scratch) == body
    assert preview(scratch).has(COLUMNS, ["id", "text"])
    pq.write_table(
        pa.table(list(map(list, zip(*body, strict=True))), ["question_id", "text"]), scratch, row_group_size=2
    )
    assert pairs(scratch) == body
    assert preview(scratch).has(COLUMNS, ["id", "text"])
    write_table(scratch, ["question_id", "text"], [(id_, text.replace("\n", "\r")) for id_, text in body])
    assert pairs(scratch) == body


@seeded
@given(
    st.dictionaries(
        st.sampled_from(["007", "NA", "1e5", "a b,c", "1.2.840"]),
        st.lists(st.sampled_from(["C0040405", "x:y z", "0"]), unique=True).map(tuple),
        min_size=1,
    ),
    st.sampled_from(FORMATS[:3]),  # That of 2026 takes only CUIs.
)
def test_concept_runs_read_back_in_every_format(scratch, concepts, file_format):
    concepts = {"ROCO_1": ("0",)} | concepts  # Above numbered ids, a row such as "NA, x" is taken for a header.
    write_run(scratch, "concepts", concepts, file_format)
    assert read_concepts(scratch) == concepts


@settings(seeded, max_examples=120)
@given(
    st.sampled_from(["csv", "gzip", "zip", "xlsx", "parquet"]),
    st.integers(0, 5000),
    st.binary(max_size=4),
    st.booleans(),
)
def test_damage_never_gives_a_traceback(scratch, kind, place, noise, is_cut):
    text = b'question_id,text\n1,"a, b"\n'
    if kind == "xlsx":
        workbook(scratch, Data=[["question_id", "text"], ["1", "a, b"]])
    elif kind == "parquet":
        pq.write_table(pa.table({"question_id": ["1"], "text": ["a, b"]}), scratch)
    else:
        scratch.write_bytes({"csv": text, "gzip": gzip.compress(text, mtime=0), "zip": zipped(table=text)}[kind])
    content = scratch.read_bytes()
    place %= len(content)
    scratch.write_bytes(content[:place] + noise + (b"" if is_cut else content[place + len(noise) :]))
    try:
        assert all(isinstance(cell, str) for pair in pairs(scratch) for cell in pair)
    except InputError as error:
        assert str(error).startswith(str(scratch))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be"])
@pytest.mark.parametrize("text", ["SpO₂", "T₁", "≥ 5 µg", "身長", "encoding: windows-1252, Größe"])
def test_rare_characters_survive_also_where_the_preview_ends(text, encoding, tmp_path):
    for padding in range(3):
        rows = [("0", "a" * padding), *[("1", text)] * 12_000]
        (path := tmp_path / "table.tsv").write_text(
            "\n".join(map("\t".join, [("question_id", "text"), *rows])), encoding
        )
        assert f"1\t{text}\n" in preview(path).text
    assert pairs(path) == rows


def test_a_workbooks_cells_are_as_excel_shows_them(tmp_path):
    book = openpyxl.Workbook()
    book.active.title, book.active.sheet_state = "Lists", "hidden"
    book.active.append(["question_id", "text"])
    sheet = book.create_sheet("Data")
    for row in [["question_id", "text"], [7, "a_x000D_\nb"], [8.0, "=B2"]]:
        sheet.append(row)
    sheet["A2"].number_format = "000"
    book.save(path := tmp_path / "book.xlsx")
    assert pairs(path) == [("007", "a\nb"), ("8", "=B2")]
    with zipfile.ZipFile(path) as archive:
        files = {
            name: archive.read(name).replace(b"</f><v />", b"</f><v>5</v>").replace(b"</f><v></v>", b"</f><v>5</v>")
            for name in archive.namelist()
        }
    path.write_bytes(zipped(**files))
    assert pairs(path)[1] == ("8", "5")


def test_a_workbooks_xml_entities_are_not_expanded(tmp_path):
    with zipfile.ZipFile(workbook(path := tmp_path / "book.xlsx", Data=[["question_id", "text"], [1, 2]])) as archive:
        files = {name: archive.read(name) for name in archive.namelist()}
    sheet = files["xl/worksheets/sheet1.xml"].replace(b"<v>2</v>", b"<v>&e;</v>")
    files["xl/worksheets/sheet1.xml"] = b'<!DOCTYPE worksheet [<!ENTITY e "3">]>' + sheet
    path.write_bytes(zipped(**files))
    with pytest.raises(InputError, match="not a readable xlsx"):
        pairs(path)


def test_parquet_numbers_lists_and_gaps(tmp_path):
    columns = {"ID": [1.0, 20.0, 3.0], "CUIs": [["C1", "C2"], None, [None]], "__index_level_0__": [5, 6, 7]}
    pq.write_table(pa.table(columns), path := tmp_path / "labels.parquet")
    assert read_concepts(path) == {"1": ("C1", "C2"), "20": (), "3": ()}


@pytest.mark.parametrize(
    "cell", ["['C0000001', 'C0000002']", "C0000001, C0000002", "C0000001 C0000002", "C0000001\nC0000002"]
)
def test_other_ways_to_list_concepts(cell, tmp_path):
    write_table(path := tmp_path / "labels.csv", ["ID", "CUIs"], [("a", cell), ("b", "Tomography, X-ray"), ("c", "[]")])
    assert read_concepts(path) == {"a": ("C0000001", "C0000002"), "b": ("Tomography, X-ray",), "c": ()}


def test_ids_match_with_or_without_extensions(tmp_path):
    (path := tmp_path / "ids.txt").write_text("007.JPG\nimages/NA.dcm\n1e5.dcm.png\n1.2.840.1\n")
    assert read_ids(path) == ["007", "NA", "1e5", "1.2.840.1"]


@pytest.mark.parametrize(
    ("read", "content", "message"),
    [
        (pairs, b"Export\nquestoin_id,text\n1,a\n", "Did you mean question_id where the file has questoin_id?"),
        (read_concepts, b"Imgae_id,CUIs\na,C1\n", "Did you mean image_id where the file has Imgae_id?"),
        (read_captions, b"ID,Captoin,Notes\na,b,c\n", "Did you mean Caption where the file has Captoin?"),
        (read_concepts, b"ID,Captoin\na,A mass\n", "has no column of concepts"),
        (read_cases, b"ID,Patinet\na,p\n", "Did you mean Patient"),
        (read_concepts, b"ID,CUIs,cuis\na,C1,C2\n", "two columns are called CUIs"),
        (read_captions, b"ID,Caption\na,mass\nc,\0d\n", "holds a NUL"),
        (pairs, b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1", "old xls file"),
        (pairs, zipped(a="1", b="2"), "zip of 2 files"),
    ],
    ids=range(9),
)
def test_what_is_ambiguous_names_its_cause(read, content, message, tmp_path):
    (path := tmp_path / "table.csv").write_bytes(content)
    with pytest.raises(InputError) as caught:
        read(path)
    assert message in str(caught.value)


@pytest.mark.parametrize("kind", ["gzip", "zip", "xlsx", "zipped xlsx", "parquet", "stream"])
def test_what_unpacks_beyond_the_limit_is_refused(kind, tmp_path, monkeypatch):
    path, rows = (
        tmp_path / "table",
        [["question_id", "text"], *([str(n), "a" * 30_000 + "b" * (n if "xlsx" in kind else 0)] for n in range(99))],
    )
    text = "\n".join(map(",".join, rows)).encode()
    if "xlsx" in kind:
        workbook(path, Data=rows)
        path.write_bytes(zipped(book=path.read_bytes()) if kind == "zipped xlsx" else path.read_bytes())
    elif kind == "parquet":  # Its one text is stored once, so the size that it states is small.
        pq.write_table(pa.table(list(map(list, zip(*rows[1:], strict=True))), rows[0]), path)
    else:
        path.write_bytes(zipped(table=text) if kind == "zip" else gzip.compress(text))
    assert len(pairs(path)) == 99
    monkeypatch.setattr(limits, "ANY_FILE_UNPACKS_TO", 2**20)
    with pytest.raises(InputError, match="unpacks to more than"), open_unpacked(path) as file:
        file.read() if kind == "stream" else pairs(path)


def test_long_lines_and_too_many_rows_are_refused(tmp_path, monkeypatch):
    (path := tmp_path / "table.tsv").write_text("question_id\ttext\n1\t" + "a" * limits.MAX_LINE_LENGTH)
    with pytest.raises(InputError, match="line 2: is longer than"):
        pairs(path)
    with pytest.raises(InputError, match="line 2: is longer than"), open_unpacked(path) as file:
        list(file)
    monkeypatch.setattr(limits, "MAX_ROWS", 5)
    path.write_text("question_id\ttext" + "\n" * 9)
    with pytest.raises(InputError, match="more than 5 rows"):
        pairs(path)


def test_score_check_and_cache_import_nothing_heavy(data):
    gold = f"{data}/test_concepts.csv"
    argvs = [["score", "concepts", "--gold", gold, "--run", gold], ["check", gold], ["check", str(data)], ["cache"]]
    code = f"""import sys
from medanno.cli.main import main
assert not any(map(main, {argvs}))
print(sorted(set(sys.modules) & {{"torch", "pyarrow", "pydicom", "openpyxl", "tifffile", "imagecodecs"}}))"""
    assert python("-c", code).stdout.splitlines()[-1] == "[]"
