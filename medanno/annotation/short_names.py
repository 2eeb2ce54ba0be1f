"""A classification's names as people say them. In ICD, plain "Hematuria" is coded "Hematuria, unspecified"."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence

MIN_SHARE = 0.05  # Of the names that are residual, in a classification. ICD-10-CM has 0.3.
RESIDUAL = re.compile(r"(?i)unspecified|not (?:elsewhere classified|otherwise specified)|\bN(?:OS|EC)\b")
ASIDE = re.compile(r"(?i)(?:,? without|, not|,? unspecified (?:as|whether)) .*?(?=,| with |$)| \([^()]*\)| \[[^\]]*\]")
ASPECT = r"(?:sites?|side|part|body region|joint|type|cause|organism|degree|stage|severity|class|trimester)"
UNSAID = re.compile(
    rf"(?i),? (?:not (?:elsewhere classified|otherwise specified)|{ASPECT} not specified|uncomplicated|NOS|NEC)\b"
    rf"|,? (?:(?:of|in|affecting) )?unspecified {ASPECT}(?=,| with |$)|, {ASPECT} unspecified"
    r"|, unspecified (?:eye|ear)$|,? unspecified(?=,| with |$)|\bunspecified "
)
CATEGORY = "{}, category of codes"


def short_name(name: str) -> str:
    """Less what is unspecified, absent or in brackets."""
    short = UNSAID.sub("", ASIDE.sub("", name))
    return short[:1].upper() + short[1:] or name


def with_short_names(names: Sequence[str], ids: Sequence[str]) -> Iterator[tuple[int, str]]:
    """Pairs of a name's position and a wording for it.

    Of the codes with one short name, a residual one gets it, the deepest first. A code whose whole name it is keeps it,
    unless that code is the other's category, as R31 is of R31.9.
    """
    owners, claims = defaultdict(list), defaultdict(list)
    for at, name in enumerate(names):
        owners[name].append(at)
        if (short := short_name(name)) != name:
            claims[short].append(at)
    for short, some in claims.items():
        best = max(some, key=lambda at: (bool(RESIDUAL.search(names[at])), len(ids[at]), -len(names[at])))
        if all(ids[best].startswith(ids[at]) and ids[best] != ids[at] for at in owners.get(short, ())):
            yield best, short
            yield from ((at, CATEGORY.format(short)) for at in owners.pop(short, ()))
    yield from ((at, name) for name, some in owners.items() for at in some)
