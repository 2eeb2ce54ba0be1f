import stat

import pytest

from medanno.cache.folder import cache_root


@pytest.mark.parametrize(("before", "after"), [(None, 0o700), (0o755, 0o700), (0o2775, 0o2770), (0o750, 0o750)])
def test_the_cache_is_closed_to_others(before, after, cold_cache):
    if before:
        cold_cache.mkdir()
        cold_cache.chmod(before)
    assert stat.S_IMODE(cache_root().stat().st_mode) == after
