import random

import pytest

from medanno.cache import columns
from medanno.cache.terminologies import Terminology, open_terminology, write_manifest, write_store
from medanno.formats.terminologies import Name, TerminologyFilters
from tests.formats.terminology_samples import OMOP, SYNONYMS


def test_the_cache_goes_by_the_neighbouring_files_too(tmp_path):
    path = tmp_path / "CONCEPT.csv"
    path.write_text(OMOP)
    assert "Pruritus" not in open_terminology([path], TerminologyFilters(), tmp_path / "cache").texts
    (tmp_path / "CONCEPT_SYNONYM.csv").write_text(SYNONYMS)
    assert "Pruritus" in open_terminology([path], TerminologyFilters(), tmp_path / "cache").texts


@pytest.mark.parametrize("in_memory", [1, 7, 50, 1000])
def test_a_store_is_sorted_and_keeps_the_first_of_repeated_names(tmp_path, monkeypatch, in_memory):
    monkeypatch.setattr(columns, "BLOCK_ROWS", in_memory)
    rng = random.Random(0)
    given = [Name(f"C{rng.randrange(12)}", rng.choice("aäbB𝛼"), f"source {n}") for n in range(100)]
    write_store(tmp_path / "store", given)
    write_manifest(tmp_path / "store", [], TerminologyFilters())
    firsts = {(name.name, name.concept_id): name for name in reversed(given)}
    assert [name for _, name in Terminology(tmp_path / "store").all_names()] == [firsts[key] for key in sorted(firsts)]
