"""What each format's reader gives: a form's questions in all of its languages."""

import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from medanno.formats.forms.coded import LEVEL, Annotation

Texts = dict[str, str]
"""One wording for each language tag, the original first. The tag is empty where the file states none."""


class Option(NamedTuple):
    """An answer option. `key` is its value in the form, or else its position."""

    key: str
    texts: Texts
    codes: tuple[Annotation, ...] = ()


@dataclass(frozen=True)
class Item:
    id: str
    texts: Texts
    form: str
    place: str  # For messages.
    section: Texts = field(default_factory=dict)
    parent: Texts = field(default_factory=dict)
    options: tuple[Option, ...] = ()
    hidden: bool = False
    codes: tuple[Annotation, ...] = ()  # Those that the form has, less our unconfirmed ones.
    is_option: bool = False
    outer: tuple[Texts, ...] = ()  # The groups around its section, outermost first.

    @property
    def full_sections(self) -> list[str]:
        """Its section after the groups around that, in each language."""
        levels = [level for level in (*self.outer, self.section) if level]
        tags = dict.fromkeys(tag for level in levels for tag in level)
        return [LEVEL.join(level.get(tag) or next(iter(level.values())) for level in levels) for tag in tags]


class Contents(NamedTuple):
    items: list[Item]
    counts: dict[str, int]  # What only this format has, for `medanno check`.


def of_all_forms(forms: Mapping[str, Sequence[Item]]) -> list[Item]:
    """The items of a file's forms. Where those share ids, each gets its form's key in front."""
    ids = [id_ for items in forms.values() for id_ in {item.id for item in items}]
    is_shared = len(set(ids)) < len(ids)
    return [
        replace(item, id=f"{key}/{item.id}") if is_shared and item.id else item
        for key, items in forms.items()
        for item in items
    ]


def one_line(text: str) -> str:
    text = text.encode(errors="replace").decode()  # JSON can spell half of a surrogate pair, which no file can hold.
    return unicodedata.normalize("NFC", " ".join(text.replace("\u200b", "").split()))


def wording(text: str, language: str = "") -> Texts:
    return {language: line} if (line := one_line(text)) else {}
