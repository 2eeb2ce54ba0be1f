"""A classification's names as people say them. In ICD, plain "Hematuria" is coded "Hematuria, unspecified"."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence

MIN_SHARE = 0.05  # Of the names that are residual, in a classification. ICD-10-CM has 0.3.
RESIDUAL = re.compile(r"(?i)unspecified|not (?:elsewhere classified|otherwise specified)|\bNOS\b")
BRACKETS = re.compile(r" (?:\([^()]*\)|\[[^\]]*\])(?!\w)")
# Up to the clause's end, unless it goes on to a side or a site.
ABSENT = re.compile(
    r"(?i)(?:,? without|,? (?:unspecified|not specified) (?:as|whether))(?: (?!of |left|right)[^\s,]+)+?(?=,| with |$)"
    r"|, not \w+(?=,|$)"
)
ASPECT = r"(?:sites?|side|part|body region|type|cause|organism|degree|stage|severity|class|trimester)"
UNSAID = re.compile(
    rf"(?i),? (?:not (?:elsewhere classified|otherwise specified)|{ASPECT} not specified|uncomplicated|NOS)\b"
    rf"|,? (?:(?:of|in|with|affecting) )?unspecified {ASPECT}(?=,| with | of |$)|, {ASPECT} unspecified"
    r"|, unspecified (?:eye|ear)$|,? unspecified(?=,| with |$)|\bunspecified "
)
ALTERNATIVE = re.compile(r"(?i)\b(?:and|or) (?:unspecified|without|NOS)\b|\b(?:unspecified|NOS) (?:and|or) ")
CATEGORY = "{}, category of codes"


def short_name(name: str) -> str:
    """The name less what is unspecified, absent or in brackets. One that lists those as alternatives stays whole."""
    short = UNSAID.sub("", ABSENT.sub("", BRACKETS.sub("", name)))
    return name if not short or ALTERNATIVE.search(name) else short[0].upper() + short[1:]


def with_short_names(names: Sequence[str], ids: Sequence[str]) -> Iterator[tuple[int, str]]:
    """Pairs of a name's position and a wording for it.

    A short name goes to one code: a residual one if it can, and the one that loses least, or else its subcode. A code
    whose whole name it is keeps it, unless that code is the other's category, as R31 is of R31.9.
    """
    owners, claims = defaultdict(list), defaultdict(list)
    for at, name in enumerate(names):
        owners[name].append(at)
        if (short := short_name(name)) != name:
            claims[short].append(at)
    for short, some in claims.items():
        # "Incontinence without sensory awareness" is no default, unless it stands under a plain "Incontinence".
        plain = [at for at in some if short in owners or BRACKETS.sub("", names[at]) == short]
        ranked = sorted([at for at in some if RESIDUAL.search(names[at])] or plain, key=lambda at: len(names[at]))
        if not ranked:
            continue
        best = max((at for at in ranked if ids[at].startswith(ids[ranked[0]])), key=lambda at: len(ids[at]))
        if all(ids[best].startswith(ids[at]) and ids[best] != ids[at] for at in owners.get(short, ())):
            yield best, short
            yield from ((at, CATEGORY.format(short)) for at in owners.pop(short, ()))
    yield from ((at, name) for name, some in owners.items() for at in some)
