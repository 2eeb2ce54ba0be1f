"""What an export is to do to one field, whatever the form's format."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from medanno.formats.forms.coded import CodedQuestion
from medanno.formats.terminologies.code_systems import CodeSystem, system_of, unlisted_system


class Code(NamedTuple):
    concept_id: str
    name: str
    system: CodeSystem
    code: str
    is_confirmed: bool
    relation: str = ""


@dataclass(frozen=True)
class Change:
    """What an export is to do to one field.

    The user's own codes are never touched. Ours are: a person may confirm or withdraw them later.
    """

    codes: list[Code]
    withdrawn: list[Code]
    decided: Collection[CodeSystem] = ()  # A person has said all that is right in these. Other terminologies' stay.
    has_proposals: bool = False  # Else those of an earlier export go.

    def revised(
        self, ours: Mapping[int, bool], names: Callable[[int, Code], bool], is_in: Callable[[int, CodeSystem], bool]
    ) -> dict[int, bool | None]:
        """`ours` says of our earlier marks, by position, whether they are confirmed. Gives those that change.

        None removes one. A confirmation is never taken back by a run that merely proposes the concept again.
        """
        changed: dict[int, bool | None] = {}
        for position, is_confirmed in ours.items():
            is_chosen = any(names(position, code) for code in self.codes)
            is_passed_over = not is_chosen and any(is_in(position, system) for system in self.decided)
            is_unwanted = not (is_chosen or is_confirmed or self.has_proposals)
            if is_passed_over or is_unwanted or any(names(position, code) for code in self.withdrawn):
                changed[position] = None
            elif not is_confirmed and any(code.is_confirmed and names(position, code) for code in self.codes):
                changed[position] = True
        return changed

    def missing(self, count: int, names: Callable[[int, Code], bool]) -> list[Code]:
        """Those that none of the field's `count` entries names yet."""
        return [code for code in self.codes if not any(names(position, code) for position in range(count))]


def change_for(question: CodedQuestion, local_system: str, proposals: bool) -> Change:
    def code_of(id_: str, name: str = "") -> Code:
        """An opaque id is its own code, in the system that the user names."""
        system = system_of(id_) or unlisted_system(local_system, "local")
        return Code(id_, name, system, system.code(id_), id_ in question.confirmed, question.relations.get(id_, ""))

    codes = [code_of(held.concept_id, held.name) for held in question.annotations]
    distinct = {(code.system, code.code): code for code in codes if code.is_confirmed or proposals}
    withdrawn = [code for code in map(code_of, sorted(question.withdrawn)) if (code.system, code.code) not in distinct]
    decided = {code.system for code in (*codes, *withdrawn)} if question.confirmed else set()
    return Change(list(distinct.values()), withdrawn, decided, proposals)


def mark(is_confirmed: bool) -> str:
    return "confirmed" if is_confirmed else "unconfirmed"
