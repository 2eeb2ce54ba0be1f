"""Text is read as it was written, whatever it starts with."""

import codecs
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from pytorch_lightning import Trainer

import medanno
from medanno.datamodules import ImageData
from medanno.errors import InputError
from medanno.formats.forms.folder import shown_questions
from medanno.formats.text import decode, stated_encoding
from medanno.models import ConstantCaption
from tests.support import rows_of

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


PAGES = {
    "cp1250": "Ból głowy; duszność",
    "cp1251": "Головная боль",
    "cp1253": "Πονοκέφαλος και πυρετός",
    "cp1254": "Baş ağrısı",
    "cp1256": "هل لديك صداع",
    "cp850": "Größe und Übelkeit",
    "euc_kr": "두통이 있습니까",
    "gbk": "您头痛吗",
    "mac_roman": "Größe und Übelkeit",
    "shift_jis": "頭痛はありますか",
}
MIXED = "question_id,text\nq1,Größe\nq2,Übelkeit\n".encode() + "q3,Ödem\n".encode("cp1252")
CAPTIONS = "ID,Caption\nim1,Größe der Läsion 5 µm\nim2,Ödem beidseits\n".encode() + "im3,Erguß groß\n".encode("cp1252")
PATH = Path("form.csv")


def missed(*values):
    return pytest.param(*values, marks=pytest.mark.xfail(reason="chardet takes it for Windows-1252", strict=False))


def in_code_page(page):
    return f"question_id,text\n{page},{PAGES[page]}\n".encode(page)


@pytest.mark.parametrize(
    "content",
    [
        MIXED,
        codecs.BOM_UTF8 + MIXED,
        "question_id,text\nq1,Größe\nq2,Übelkeit\nq3,Erguß".encode()[:-1],
        missed(CAPTIONS),
        "Лихорадка".encode("utf-16-le"),
        *((missed if page == "shift_jis" else bytes)(in_code_page(page)) for page in PAGES),
        b"C1,itch and pain\n" * 20_000 + in_code_page("cp1251"),
    ],
    ids=["mixed", "mixed with a BOM", "cut", "captions", "utf-16", *PAGES, "late"],
)
def test_other_text_is_refused_with_the_flag(content):
    with pytest.raises(InputError, match=r"form\.csv.*--data\.encoding \(--encoding"):
        decode(content, PATH)


@pytest.mark.parametrize("page", PAGES)
def test_a_stated_encoding_settles_it_and_leaves_unicode_alone(page):
    with stated_encoding(page):
        assert PAGES[page] in decode(in_code_page(page), PATH)
        assert {decode("Größe\n".encode(encoding), PATH) for encoding in UNICODE} == {"Größe\n"}


def test_stated_unicode():
    with stated_encoding("UTF-16LE"):
        assert decode("Лихорадка".encode("utf-16-le"), PATH) == "Лихорадка"
        assert decode(b"Fever\n", PATH) == "Fever\n"
    with stated_encoding("utf8"), pytest.raises(InputError, match="line 4: is not all utf-8"):
        decode(CAPTIONS, PATH)


@pytest.mark.parametrize("name", ["cp9999", "base64"])
def test_an_unknown_encoding_is_refused(name):
    with pytest.raises(InputError, match=f"{name} is no encoding"), stated_encoding(name):
        pass


def test_each_thread_has_its_own_encoding():
    pages = ["cp1250", "cp1251", "gbk"]
    barrier = threading.Barrier(len(pages))

    def read(page):
        with stated_encoding(page):
            barrier.wait()
            text = decode(in_code_page(page), PATH)
            barrier.wait()
            return text

    with ThreadPoolExecutor(len(pages)) as pool:
        assert all(PAGES[page] in text for page, text in zip(pages, pool.map(read, pages), strict=True))


def test_a_folder_does_not_pass_over_a_form_in_another_encoding(tmp_path):
    (tmp_path / "a.csv").write_text("question_id,text\nq1,Fever\n")
    (tmp_path / "b.csv").write_bytes(in_code_page("cp1251"))
    with pytest.raises(InputError, match=r"b\.csv.*like cp1251"):
        shown_questions([tmp_path])


def test_check_score_and_export_take_the_encoding(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, encoding in {"gold.csv": "cp1251", "run.csv": "utf-8"}.items():
        Path(name).write_text("ID,Caption\nim1,Отек легких с двух сторон\n", encoding)
    Path("codes.csv").write_text("question_id,concept_id,question\nq1,C0018681,Головная боль\n", "cp1251")
    score = "score captions --gold gold.csv --run run.csv"
    for line in (score, "check gold.csv", "export codes.csv --out codes.sssom.tsv"):
        assert "--encoding" in cli(line, code=2).err
    assert cli(f"{score} --encoding cp1251").json["bleu"] == pytest.approx(1)
    assert cli("check codes.csv --json --encoding cp1251").json["pairs"] == 1


def test_a_recipes_encoding_reaches_the_form_the_terminology_the_translations_and_the_sheet(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("form.csv").write_text("question_id,text\nq1,Головная боль\n", "cp1251")
    Path("terms.csv").write_text("concept_id,name\nX:1,Headache\nX:1,Боль в голове\n", "cp1251")
    Path("english.csv").write_text("text,translation\nГоловная боль,Headache\n", "cp1251")
    line = "predict --config forms/annomap --data.terminology terms.csv --model.translator english.csv"
    rest = "form.csv --out run.csv --review sheet.csv --overwrite"
    assert "--data.encoding" in cli(f"{line} {rest}", code=2).err
    Path("recipe.yaml").write_text(cli(f"{line} --data.encoding cp1251 --out run.csv --print_config").out)
    for start in (f"{line} --data.encoding cp1251", "predict --config recipe.yaml"):
        cli(f"{start} {rest}")
        assert [(row["question"], row["concept_id"]) for row in rows_of(Path("run.csv"))] == [("Головная боль", "X:1")]
        Path("sheet.csv").write_text(Path("sheet.csv").read_text("utf-8-sig"), "cp1251")  # As Excel saves it.


def test_a_datamodule_reads_the_tables_of_images_in_its_encoding(own_data):
    for path in own_data.glob("*_captions.csv"):
        rows = "".join(f"{row['ID']},Отек легких с двух сторон\n" for row in rows_of(path))
        path.write_text(f"ID,Caption\n{rows}", "cp1251")
    for path in own_data.glob("*_concepts*.csv"):
        path.unlink()
    assert (
        ImageData(root=str(own_data), encoding="cp1251").given_splits()["test"][0].caption
        == "Отек легких с двух сторон"
    )
    with pytest.raises(InputError, match="argument `encoding`"):
        ImageData(root=str(own_data)).given_splits()
    trainer = Trainer(logger=False, enable_checkpointing=False, enable_progress_bar=False, accelerator="cpu")
    model, data = ConstantCaption(), ImageData(root=str(own_data), encoding="cp1251")
    assert trainer.test(model, datamodule=data, verbose=False)[0]["test_bleu"] == pytest.approx(1)


def test_a_glossary_is_read_in_the_datas_encoding(sentence_model, tmp_path):
    (path := tmp_path / "glossary.csv").write_text("text,translation\nГоловная боль,headache\n", "cp1251")
    model = {"encoder": [str(sentence_model)], "glossary": [str(path)], "reading_weights": [1]}
    data = {"terminology": {"C1": "Headache", "C2": "Cough"}, "language": "ru"}
    (prediction,) = medanno.load("forms/best", model=model, data=data | {"encoding": "cp1251"}).predict(
        ["Головная боль"]
    )
    assert prediction.reading.lower() == "headache"
    with pytest.raises(InputError, match="like cp1251"):
        medanno.load("forms/best", model=model, data=data).predict(["Головная боль"])
