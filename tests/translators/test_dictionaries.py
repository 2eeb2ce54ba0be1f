"""The glossaries, and Ding. The lines in Ding's format here are model-written."""

import gzip
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest

from medanno.errors import InputError
from medanno.translators import ding
from medanno.translators.glossary import BUILT_IN, built_in_entries, entry_key, table_entries

LINES = """# A comment :: no entry
Kolben {m} [techn.] | Kolben {pl} :: piston | pistons
Kolben {m} (Gefäß) [med.]; Rundglas {n} /RG/ | Der Kolben ist leer. :: flask <flasque>; bulb [Br.] | The flask is empty.
etw. spülen {vt} | kalte Füße :: to rinse sth. | cold feet
"""


def test_ding_gives_medical_senses_first_and_no_remarks():
    assert ding.parse_ding(LINES.splitlines()) == {
        "kolben": "flask|bulb|piston|pistons",
        "rundglas": "flask|bulb",
        "spuelen": "rinse",
        entry_key("kalten Füssen"): "cold feet",
    }


@pytest.fixture
def mirror(tmp_path, cold_cache, monkeypatch):
    """A loopback server's folder, on a machine that has no Ding."""
    server = ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path))
    threading.Thread(target=server.serve_forever, args=[0.005], daemon=True).start()
    monkeypatch.delenv(ding.VARIABLE, raising=False)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(ding, "is_offline_mode", lambda: False)
    monkeypatch.setattr(ding, "DEBIAN_FILE", tmp_path / "absent")
    monkeypatch.setattr(ding, "URL", f"http://127.0.0.1:{server.server_port}/de-en.txt.gz")
    yield tmp_path
    server.shutdown()
    server.server_close()


def test_ding_is_fetched_once(mirror):
    (mirror / "de-en.txt.gz").write_bytes(gzip.compress(LINES.encode()))
    assert ding.ding_entries()["spuelen"] == "rinse"
    (mirror / "de-en.txt.gz").unlink()
    assert ding.ding_file().read_text("utf-8") == LINES


@pytest.mark.parametrize("served", [None, b"<html>", gzip.compress(LINES.encode())[:-20]])
def test_without_ding_there_is_one_warning(mirror, served, cold_cache, capsys):
    if served:
        (mirror / "de-en.txt.gz").write_bytes(served)
    assert ding.ding_entries() == ding.ding_entries() == {}
    assert capsys.readouterr().err.count("Install Debian's package trans-de-en") == 1
    assert not list(cold_cache.rglob("de-en.txt"))


def test_an_offline_machine_fetches_nothing(mirror, monkeypatch):
    (mirror / "de-en.txt.gz").write_bytes(gzip.compress(LINES.encode()))
    monkeypatch.setattr(ding, "is_offline_mode", lambda: True)
    with pytest.raises(InputError, match="HF_HUB_OFFLINE"):
        ding.ding_file()


@pytest.mark.parametrize("content", [None, b"text,translation", gzip.compress(LINES.encode())])
def test_a_named_file_must_be_ding(tmp_path, monkeypatch, content):
    monkeypatch.setenv(ding.VARIABLE, str(tmp_path / "de-en"))
    if content:
        (tmp_path / "de-en").write_bytes(content)
    with pytest.raises(InputError, match=r"Ding is the unpacked de-en\.txt"):
        ding.ding_entries()


def test_the_built_in_glossary_tells_abbreviations_from_words():
    entries = built_in_entries()
    assert (entries["ALS"][0], entries["als"][0]) == ("amyotrophic lateral sclerosis", "than")
    assert (entries["art."], entries["art"], entries["-itis"]) == (["arterial"], ["type"], ["inflammation"])


@pytest.mark.parametrize("language", BUILT_IN)
def test_a_built_in_glossary_has_one_entry_a_line(language):
    senses = [sense for own in built_in_entries(language).values() for sense in own]
    assert len(senses) > 1000 and not any(set(sense) & set("\t=|") for sense in senses)


def test_a_table_gives_the_rows_of_a_language(tmp_path):
    (path := tmp_path / "own.csv").write_text(
        "text;translation;language\nGift;poison;de\ngift;married;sv\nVZ;vitals;\n"
    )
    assert table_entries([path], "de") == {"gift": ["poison"], "vz": ["vitals"]}
    path.write_text("text,translation\nGift,poison\nFieber,\n")
    with pytest.raises(InputError, match="line 3: a glossary's row needs"):
        table_entries([path], "de")
