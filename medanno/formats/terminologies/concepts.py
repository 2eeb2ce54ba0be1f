"""Concepts by id, for the ids that people have decided on."""

import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from functools import cached_property

from medanno.formats.forms.coded import Annotation, CodedQuestion, is_other_release
from medanno.formats.terminologies.code_systems import kind_of, system_of
from medanno.formats.terminologies.names import Name

MAIN_NAMES = (":preferred", ":label", ":long-name", ":fsn", ":display")


@dataclass
class Concepts:
    """What one release of a terminology says about some ids."""

    ids: set[str]  # All that the terminology has.
    names: dict[str, list[Name]]  # Of those that were asked for, the main name first.
    release: str = ""
    successors: dict[str, list[str]] = field(default_factory=dict)  # Of those that it no longer has.

    def covers(self, id_: str) -> bool:
        """Whether the id is of one of the terminology's code systems."""
        return id_ in self.ids or kind_of(id_) in self._kinds

    def is_as_for(self, question: CodedQuestion) -> bool:
        """Whether this is the release that the question was decided under, as far as that is known."""
        return not any(is_other_release(self.release, earlier) for earlier in question.releases.values())

    def retired(self, question: CodedQuestion) -> list[str]:
        """The concepts that were confirmed under another release, and that this one lacks or has given other names."""
        earlier = (id_ for id_, release in question.releases.items() if id_ and is_other_release(self.release, release))
        return [id_ for id_ in earlier if self.covers(id_) and not self._has(id_, question.names.get(id_))]

    def named(self, annotation: Annotation) -> Annotation:
        """With the concept's main name, if it is known."""
        names = self.names.get(annotation.concept_id)
        return Annotation(*names[0][:4], annotation.score) if names and names[0].name != annotation.name else annotation

    def prefer(self, names: Iterable[Name]) -> None:
        for name in names:
            self.names.setdefault(name.concept_id, []).insert(0, name)

    def _has(self, id_: str, names: Collection[str] | None) -> bool:
        """A local terminology may give an id to another concept. A spreadsheet may have lost letters beyond ASCII."""
        if not names or id_ not in self.names or system_of(id_):
            return id_ in self.ids
        now, then = (
            {re.sub("[^a-z0-9]", "", text.lower()) for text in own}
            for own in ((n.name for n in self.names[id_]), names)
        )
        return not now.isdisjoint(then)

    @cached_property
    def _kinds(self) -> set[str]:
        return set(map(kind_of, self.ids))


def look_up(names: Iterable[Name], wanted: Collection[str]) -> Concepts:
    """Among names that are alike in kind, the first is the main one."""
    concepts = Concepts(set(), {})
    for name in names:
        concepts.ids.add(name.concept_id)
        if name.concept_id in wanted:
            concepts.names.setdefault(name.concept_id, []).append(name)
    for own in concepts.names.values():
        own.sort(key=lambda name: (not name.source.endswith(MAIN_NAMES), ":synonym" in name.source))
    return concepts
