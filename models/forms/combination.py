"""Combi-1 and Combi-2 (section 4.2): result sets of one size, joined."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass

from medanno.batches import FormBatch
from medanno.errors import require
from medanno.formats.forms.annotations import Annotation
from medanno.inputs.services import services_in
from medanno.models.base import Ensemble
from medanno.models.forms.base import Annotator
from medanno.retrieval.votes import Rule, vote_on_annotations


@dataclass(eq=False, repr=False)
class Combination(Ensemble, Annotator):
    """Each member gives its top_k, so a union may be larger and an intersection empty. A score is a share of votes."""

    rule: Rule | int = "union"
    """union, intersection, majority, or the number of votes that a concept needs."""
    _: KW_ONLY
    translator: list[str] | str | None = None
    """With --ckpt, the remote services that its members may send the questions to, such as [deepl,google]."""

    adjustable = (*Annotator.adjustable, "rule", "translator")

    def check_members(self, tasks: Sequence[str]) -> None:
        require(len(tasks) > 1 and set(tasks) == {self.task}, "A combination needs two or more form annotators.")
        is_possible = isinstance(self.rule, str) or 0 < self.rule <= len(tasks)
        require(is_possible, f"--model.rule must be from 1 to {len(tasks)} votes, the number of members.")
        used = services_in([own.translator for own in self.all_encoders() if own.translator])
        require(
            not self.members or services_in(self.translator) <= used,
            f"--model.translator {self.translator} cannot replace the translators of members that are stored.",
        )

    def annotate(self, batch: FormBatch, sizes: Sequence[int]) -> list[dict[int, list[Annotation]]]:
        return [
            {k: vote_on_annotations([result[k] for result in results], self.rule) for k in sizes}
            for results in zip(*(member.annotate(batch, sizes) for member in self.members), strict=True)
        ]
