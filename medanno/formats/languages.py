"""Language tags in one spelling, so that `de_DE`, `DE` and UMLS's `GER` meet."""

import unicodedata
from collections.abc import Iterable
from functools import cache

import langcodes

from medanno.errors import did_you_mean


@cache
def language_tag(written: str) -> str:
    """Lower-case BCP 47, such as `pt-br`, for a tag or a language's name. All else is only put in lower case."""
    if not (written := unicodedata.normalize("NFKC", written).strip().rstrip(".").lower()):
        return ""
    try:
        return langcodes.standardize_tag(written if is_language(written) else langcodes.find(written)).lower()
    except (ValueError, LookupError):
        return written


def base_language(tag: str) -> str:
    return language_tag(tag).partition("-")[0]


@cache
def is_language(tag: str) -> bool:
    return langcodes.tag_is_valid(tag)


def nearest_language(wanted: str, tags: Iterable[str] = ()) -> str:
    """A sentence that suggests one of the tags, or without them any. Most names start with their code, as GERman."""
    tags, named = list(tags), base_language(wanted[:3])
    if not tags:
        return f" Did you mean {named}?" if len(named) == 2 and is_language(named) else ""
    return f" Did you mean {found[0]}?" if (found := matching_tags(named, tags)) else did_you_mean(wanted, tags)


def matching_tags(wanted: str, tags: Iterable[str]) -> list[str]:
    """The wanted tag itself if it is there, else those of the same language for any region."""
    tags = list(tags)
    return [wanted] if wanted in tags else [tag for tag in tags if base_language(tag) == base_language(wanted)]
