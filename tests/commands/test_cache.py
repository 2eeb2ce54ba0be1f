import os
import subprocess
import sys
import time

import numpy as np
import pytest

from medanno.cache.folder import mark_in_use
from medanno.cache.terminologies import open_terminology
from medanno.cache.translations import cached_translations
from medanno.cache.vectors import EmbeddingCache
from medanno.formats.terminologies.names import TerminologyFilters


def age(paths, days):
    for path in paths:
        os.utime(path, (time.time() - days * 86_400,) * 2)


@pytest.fixture
def filled(cold_cache, tmp_path):
    """The folders of two encoders' vectors. A terminology and translations lie beside them."""
    folders = {}
    for name, key, days in (("old", "a", 40), ("new", "b", 2)):
        cache = EmbeddingCache(key * 32)
        cache.write([(["x"], np.ones((1, 25_000)))])
        mark_in_use(cache.folder, name)
        age(cache.folder.iterdir(), days)
        folders[name] = cache.folder
    (tmp_path / "terms.csv").write_text("concept_id,name\nX:1,Height\n")
    open_terminology([tmp_path / "terms.csv"], TerminologyFilters(), cold_cache)
    cached_translations("deepl", "de", ["Größe"], lambda texts: [{"Größe": "Height"}])
    age(cold_cache.glob("translations-v*/*/*/*"), 99)
    return folders


def names(cli):
    return [entry["name"] for entry in cli("cache --json").json["entries"]]


def test_it_shows_names_and_sizes(cli, filled, cold_cache):
    assert names(cli) == ["new", "old", "terms.csv", "deepl from de"]
    assert cli("cache --json").json["bytes"] == sum(
        path.stat().st_size for path in cold_cache.rglob("*") if path.is_file()
    )
    assert "embeddings: 195.8 KiB" in cli("cache").out


@pytest.mark.parametrize(
    ("flags", "left"),
    [
        ("", ["new", "old", "terms.csv", "deepl from de"]),
        ("--all --dry_run", ["new", "old", "terms.csv", "deepl from de"]),
        ("--older_than 30", ["new", "terms.csv", "deepl from de"]),
        ("--max_size 150K", ["new", "terms.csv", "deepl from de"]),
        ("--kind embeddings", ["terms.csv", "deepl from de"]),
        ("--kind translations --older_than 30", ["new", "old", "terms.csv"]),
        ("--all", ["deepl from de"]),
        ("--all --kind translations", []),
    ],
)
def test_pruning(cli, filled, flags, left):
    cli(f"cache prune {flags}")
    assert names(cli) == left


def test_only_old_leftovers_go(cli, filled):
    old, young = ([filled["new"] / name for name in (f".{c * 32}.partial", f"{c * 32}.vectors.npy")] for c in "cd")
    for path in old + young:
        path.write_bytes(b"half")
    age(old, 1)
    assert cli("cache prune --json").json["bytes"] == 8
    assert [path.exists() for path in old + young] == [False, False, True, True]
    assert EmbeddingCache("b" * 32).missing(["x"]) == []


def test_what_is_not_ours_stays(cli, filled, cold_cache, tmp_path):
    theirs = [
        cold_cache / "thesis.txt",
        filled["old"] / "mine.npy",
        cold_cache / "embeddings-v1/mine/name.txt",
        tmp_path / "linked/name.txt",
    ]
    for path in theirs:
        path.parent.mkdir(exist_ok=True)
        path.write_text("keep")
    (cold_cache / "embeddings-v1" / ("e" * 32)).symlink_to(tmp_path / "linked")
    cli("cache prune --all")
    assert [path.read_text() for path in theirs] == ["keep"] * 4
    assert not filled["new"].exists()


def test_what_a_running_job_uses_stays(cli, filled):
    code = f"import pathlib, medanno.cache.folder as c; c.mark_in_use(pathlib.Path({str(filled['old'])!r})); print(flush=True); input()"
    with subprocess.Popen([sys.executable, "-c", code], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as job:
        job.stdout.readline()
        assert "a running job uses it" in cli("cache prune --all").err
        assert names(cli) == ["old", "deepl from de"]
        job.kill()
    cli("cache prune --all")
    assert names(cli) == ["deepl from de"]


@pytest.mark.parametrize(
    "line",
    ["cache --all", "cache prune --max_size lots", "cache prune --older_than -1", "cache prune --all --older_than 1"],
)
def test_unclear_flags_remove_nothing(cli, filled, line):
    cli(line, code=2)
    assert len(names(cli)) == 4
