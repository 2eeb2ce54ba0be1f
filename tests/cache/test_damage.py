"""After a power cut, a file can have its full length and hold zeros. No store may serve them."""

import os
import shutil

import numpy as np
import pytest
import torch

from medanno import InputError
from medanno.annotation.wordings import Wordings
from medanno.cache import memos
from medanno.cache.arrays import stored_checksum
from medanno.cache.terminologies import open_terminology
from medanno.cache.translations import cached_translations
from medanno.cache.vectors import EmbeddingCache, PixelStore
from medanno.encoders.index import open_index
from medanno.encoders.sentence import SentenceEncoder
from medanno.formats.atomic import write_text
from medanno.formats.terminologies.names import TerminologyFilters

pytestmark = pytest.mark.usefixtures("cold_cache")
HEADER = 128
TERMS = "concept_id,name,group\nX:1,Body height,size\nX:2,Body weight,size\nX:3,Cough,lungs\nX:4,Wheeze,lungs\n"


def zero(path, start):
    content = path.read_bytes()
    path.write_bytes(content[:start] + bytes(len(content[start:])))


def zero_without_checksum(path):
    """As an older cache would have it."""
    os.truncate(path, path.stat().st_size - len(stored_checksum(path)))
    zero(path, HEADER)


def zero_one_value(path):
    content = path.read_bytes()
    at = HEADER + len(content[HEADER:]) - len(content[HEADER:].lstrip(b"\0"))
    path.write_bytes(content[:at] + b"\0" + content[at + 1 :])


DAMAGES = {
    "all": lambda path: zero(path, 0),
    "half of the header": lambda path: zero(path, 40),
    "all but the header": lambda path: zero(path, HEADER),
    "one value": zero_one_value,
    "an older file": zero_without_checksum,
}
damages = pytest.mark.parametrize("damage", DAMAGES.values(), ids=DAMAGES)


@damages
@pytest.mark.parametrize("part", ["vectors", "digests"])
@pytest.mark.parametrize("store", [lambda: EmbeddingCache("key"), lambda: PixelStore(2, "bicubic")])
def test_a_zeroed_shard_is_missing_and_is_written_again(store, part, damage):
    rows = np.arange(1, 25, dtype=store().dtype).reshape(2, 3, 2, 2)
    store().write([(["a", "b"], rows)])
    damage(next(store().folder.glob(f"*.{part}.npy")))
    assert store().missing(["a"]) == ["a"]
    store().write([(["a", "b"], rows)])
    assert np.array_equal(store().read(["a", "b"]), rows)


def test_a_black_image_is_no_damage():
    PixelStore(2, "bicubic").write([(["black"], np.zeros((1, 3, 2, 2), np.uint8))])
    assert PixelStore(2, "bicubic").missing(["black"]) == []


@pytest.fixture
def opened(tmp_path, cold_cache):
    (tmp_path / "terms.csv").write_text(TERMS)
    return lambda: open_terminology([tmp_path / "terms.csv"], TerminologyFilters(), cold_cache)


@damages
def test_each_zeroed_file_of_a_terminology_is_made_again(opened, damage):
    def content():
        wordings, rows = Wordings(terminology := opened()), np.arange(4)
        sizes = wordings.groups_of(rows).toarray() * wordings.group_sizes
        return list(terminology.all_names()), [wordings.name(n, n) for n in rows], list(wordings.texts), sizes.tolist()

    expected = content()
    paths = sorted(opened().folder.glob("*.npy"))
    assert {"texts.bytes.npy", "first_entries.npy"} < {path.name for path in paths}
    for path in paths:
        damage(path)
        assert content() == expected, path.name
    zero(opened().folder / "terminology.json", 0)
    assert content() == expected


def test_a_zeroed_copy_of_a_store_is_refused(opened, tmp_path, cold_cache):
    copy = shutil.copytree(opened().folder, tmp_path / "copy")
    zero(copy / "concept_id.bytes.npy", HEADER)
    with pytest.raises(InputError, match=r"concept_id\.bytes\.npy is damaged"):
        open_terminology([copy], TerminologyFilters(), cold_cache)


def test_a_zeroed_index_is_built_again(opened, sentence_model):
    encoder, cpu = SentenceEncoder(str(sentence_model)), torch.device("cpu")
    expected = open_index(opened(), encoder, cpu).copy()
    for damage in DAMAGES.values():
        damage(next(opened().folder.glob("vectors-*.npy")))
        assert np.array_equal(open_index(opened(), encoder, cpu), expected)


def test_a_remembered_check_or_digest_ends_with_any_change(opened, monkeypatch, cold_cache, tmp_path):
    monkeypatch.setattr(memos, "LARGE_BYTES", 0)
    monkeypatch.setattr(memos, "SETTLED_SECONDS", 0)
    release, ids = opened().release, opened().concept_ids()
    assert {path.parent.name for path in cold_cache.glob("memos-v1/*/*")} == {"checks", "digests"}
    zero(opened().folder / "concept_id.bytes.npy", HEADER)
    assert opened().concept_ids() == ids
    for path in cold_cache.glob("memos-v1/*/*"):
        zero(path, 0)
    assert opened().release == release
    before = (tmp_path / "terms.csv").stat()
    (tmp_path / "terms.csv").write_text(TERMS.replace("X:", "Y:"))
    os.utime(tmp_path / "terms.csv", ns=(before.st_atime_ns, before.st_mtime_ns))
    assert opened().concept_ids() == {"Y:1", "Y:2", "Y:3", "Y:4"}


def test_zeroed_translations_are_made_again(cold_cache):
    cached_translations("mine", "de", ["Husten"], lambda _: [{"Husten": "first"}])
    zero(next(cold_cache.glob("translations-v1/*/*/*.json")), 0)
    assert cached_translations("mine", "de", ["Husten"], lambda _: [{"Husten": "Cough"}]) == {"Husten": "Cough"}


def test_a_file_that_does_not_reach_the_disk_does_not_replace_the_old_one(tmp_path, monkeypatch):
    def fail(descriptor):
        raise OSError(5, "Input/output error")

    write_text(tmp_path / "file", "old")
    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(InputError, match="Input/output error"):
        write_text(tmp_path / "file", "new")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]
