"""A question's structure: the term inside its sentence, the terms that it joins, and what qualifies its term.

The word lists are model-written. Sentences are known in German and English, and units and brackets in any language.
"""

import re
from enum import Flag, auto


class Qualifier(Flag):
    """What makes a question mean something other than the plain concept of its term."""

    NONE = 0
    NEGATION = auto()
    FAMILY = auto()
    DOUBLE = auto()  # What is negated is itself a lack, as in "No weight loss".
    POSITIVE = auto()


def _any_of(words: str) -> str:
    """A pattern for one of these patterns, as a whole word. A tilde stands for a space."""
    return rf"(?<![\w-])(?:{'|'.join(words.split()).replace('~', ' ')})(?![\w-])"


MEASURE = r"(?:[mµμunpfkdc]?(?:g|l|mol|m|eq|val|iu|ie|u|kat|osm)|ms|mm ?hg|cm ?h2o|kpa|mbar|min|h|gpt|tpt)[23²³]?"
UNIT = (
    rf"(?:[\w^*×. ]{{0,20}}/ ?(?:{MEASURE}|d|tag|day|woche|week|stunde|hour|[\d.,]+ ?\w+)(?:/[\w.,² ]+)?"
    rf"|{MEASURE}|%|° ?[cf]|bpm|kcal|gy|db|se[ck]|prozent|percent|gramm?s?|(?:jahr|monat|tag|stund)en?|wochen|minuten"
    r"|(?:year|month|week|day|hour|minute)s|[tdmjy]{2,4}(?:[./-][tdmjy]{2,4}){1,2}|hh:mm)"
)
RANGE = r"(?:(?:norm\w*|ref\w*\.?|range|bereich|skala|scale|nrs|vas|von|from):? )*[\d.,]+ ?(?:[-–]|bis|to) ?[\d.,]+"
UNITS = re.compile(
    # In capitals and alone, as in "(MS)" or "(PG)", it is an abbreviation.
    r"(?i) ?[(\[](?!(?-i:[A-Z]+)[)\]])"
    rf"(?:(?:in )?{UNIT}(?:(?:[,;]| o[ur]?| oder) (?:{UNIT}|{RANGE}))*|{RANGE}(?: ?{UNIT})?"
    r"|ja ?/ ?nein|yes ?/ ?no)[)\]]"
    rf"|(?:,| in) (?:{MEASURE}(?:/{MEASURE})?|%|°c|jahren|years)(?=\??$)|(?<!\d) (?:{MEASURE})?/{MEASURE}$"
)
EXAMPLES = _any_of(r"z\.~?B\.? zum~Beispiel insb\. u\.~?a\. e\.g\.? such~as for~example p\.~?e[jx]\.?")
ASIDES = re.compile(rf" ?\([^()]*\)(?![\w-])| ?\[[^\[\]]*\]|,? {EXAMPLES}.*")
OPENING = _any_of(
    "hat hatten? haben leide[nt] litt(?:en)? zeig(?:t|te|en) nimmt nehmen erh(?:ält|alten|ielt|ielten) bekomm(?:t|en) "
    "ist sind war(?:en)? wurden? wird werden besteh(?:t|en) bestand(?:en)? lieg(?:t|en) lag(?:en)? g[ia]bt?~es "
    "tr(?:at|aten|itt|eten) kam~es kommt~es erfolgte? (?:bitte~)?geben~Sie bitte (?:an~|unter~)?welche[mnrs]? "
    "wie~(?:oft|häufig|hoch|lautet) (?:falls|wenn)~ja,? "
    "do(?:es)? did ha(?:s|ve|d) is are was were please specify which what how~often if~(?:yes|so),?"
)
PERSON = (
    r"(?:(?:bei|beim|von)~)?(?:d(?:er|ie|e[ms])(?:[/:]d(?:er|ie))?~)?(?:Patient|Proband|(?:Studien)?teilnehmer)"
    r"(?:(?:en)?[*:/_(]?-?in\)?|en)?"
)
FRAME = _any_of(
    rf"{PERSON}(?:~?/~?{PERSON})? (?:bei~)?Ihnen Sie Ihr~Kind jemals je (?:schon|bereits)(?:~(?:ein)?mal)? "
    r"aktuell derzeit zurzeit momentan (?:in|innerhalb|während)~de[nr]~(?:letzten|vergangenen)(?:~\w+)?"
    "~(?:Tag|Woche|Monat|Jahr|Stunde)e?n? bekannt vorhanden diagnostiziert festgestellt nachgewiesen gehabt gelitten "
    "aufgetreten durchgeführt (?:ein)?genommen bemerkt erkrankt "
    "(?:the~)?(?:patient|participant|subject)(?:'s)? you there ever currently been diagnosed(?:~with)? "
    r"suffer(?:s|ed|ing)?~from experienced? "
    r"(?:in|during|over)~the~(?:last|past)(?:~\w+)?~(?:day|week|month|year|hour)s?"
)
SENTENCE = re.compile(rf"(?i)(?:(?:d(?:er|ie) |the )?patient\S* )?{OPENING}")
AROUND_TERM = re.compile(rf"(?i){FRAME}|{OPENING}")
SMALL_WORD = _any_of("eine?[mnrs]? d(?:er|ie|as|e[mn]) Ihre?[mnrs]? an unter zu vor auf (?-i:a) the any your")
EDGES = re.compile(rf"(?i)^(?:{SMALL_WORD}|[ ,:])+|(?:{SMALL_WORD}|[ ,:?.])+$")
# Questions that ask only whether their heading applies, and those that ask for a property of it.
BARE = re.compile(
    r"(?i)(?:vorhanden(?:sein)?|vorliegend?|liegt vor|bekannt|aufgetreten|durchgeführt|erfolgt|zutreffend|trifft zu"
    r"|ja ?/ ?nein|ja|status|befund|ergebnis|(?:mess)?wert|presen(?:t|ce)|performed|done|occurred|yes ?/ ?no|yes"
    r"|result|value)\W*"
)
PROPERTY = re.compile(
    r"(?i)(?:(?:falls|wenn|if) (?:ja|yes)\W+)?(?:schweregrad|grad|stadium|stärke|intensität|dauer|beginn|ende|datum"
    r"|(?:seit )?wann|häufigkeit|wie (?:oft|lange|stark)|art|typ|welche[rs]?|lokalisation|seite|ursache|dosis|anzahl"
    r"|severity|grade|stage|intensity|duration|onset|date|when|frequency|type|which|site|side|cause|dose|number)\W*"
)
CONJUNCTION = re.compile(
    r"(?i)(?<!-)(?:,? (?:und/oder|and/or|und|oder|sowie|bzw\.|and|or) |, |(?<=\w{4}) ?/ ?(?=\w{4}))(?!-)"
)
# With these, the joined words depend on what goes before them: "Pain in arms and legs", "Hernie rechts/links".
DEPENDENT = re.compile(
    "(?i):|" + _any_of("beim? zu[mr]? vo[nm] a[nm] i[nm] mit de[rs] of with on at rechts links left right")
)
MAX_PARTS, MAX_PART_WORDS = 6, 3

NEGATION = re.compile(
    "(?i)"
    + _any_of(
        r"kein(?:e[mnrs]?|erlei)? nicht(?!~näher) nie(?:mals)? weder nein verneint ausschluss ausgeschlossen "
        r"frei~von \w+(?<!rei)frei(?:heit|e[mnrs]?)? not(?!~otherwise) none never neither denie[sd] ruled~out free~of "
        "negative~for pas~d[e']\\w* aucune? ning[uú]n[ao]? nenhuma? nunca niega descartad[oa] ausencia~de "
        "no~(?:tiene|tuvo|presenta|refiere|hay?)"
    )
    # "No" is "in the" in Portuguese, and "Diabetes ohne Komplikationen" negates no diabetes.
    + r"|(?:^¿?|: |\b(?:ha[sd]|have|is|are|was|with|ist|war|patient(?:in)?|paciente) )"
    + r"(?:no|ohne|without|sans|sin|sem|ni(?= .+ ni ))\b(?![.-])"
    + r"|^(?:abwesenheit|absence) | neg(?:ative?)?$| (?:absent|excluded)$"
)
NEGATED_IN_BRACKETS = re.compile(r"(?i)[(\[](?:nein|no|keine?|none|neg(?:\.|ative?)?|(?:nicht|not) \w+(?:en|t))[)\]]")
LACK = re.compile(r"(?i)\b(?:loss|lack\w*|missing|non\b|\w{3,}less(?:ness)?)\b|verlust|losigkeit|mangel")
RELATIVE = _any_of(
    r"(?:groß)?(?:mutter|vaters?|eltern) elternteils? geschwistern? bruders? schwester \w*verwandte[nr]? "
    r"\w*angehörige[nr]? \w*familie familienmitglied(?:ern?)? (?:grand)?(?:mother|father|parents?) siblings? brother "
    "sister relatives family oma opa tante onkel sohn tochter aunt uncle madre padres? herman[oa]s? abuel[oa]s?"
)
FAMILY = re.compile(
    r"(?i)familien-?(?:anamne|geschichte)|family history|\(familiär\)"
    r"|familiäre? (?:vor)?(?:belast|häufung|gehäuft|erkrankungen)"
    r"|(?:mütt|vät)erlicherseits|(?:ant[eé]c[eé]dente?s|hist[oó]ria) famili"
    rf"|\b(?:in|beim?|de[rs]|ist|war|sind|hat|hatten?|haben|leide[nt]|of|has|did|does|tiene|tuvo) "
    rf"(?:\w+ ){{0,2}}{RELATIVE}"
    rf"|(?:^|\(){RELATIVE}|{RELATIVE}\W*$"
)
NEGATION_IN_NAME = re.compile(
    r"(?i)\b(?:no|not|non\w*|never|without|absen\w+|negative|free|denie[sd]|exclu\w+"
    r"|un(?:able|known)|inability|cannot|a(?:febrile|pyrexial|symptomatic)|\w+n't)\b"
)
FAMILY_IN_NAME = re.compile(rf"(?i)\b(?:family|FHx?|[mp]aternal|parental)\b|{RELATIVE}")


def without_units(question: str) -> str:
    """Drops the units of "Kreatinin (mg/dl)" and "Gewicht in kg", and the range of "Schmerz [0-10]"."""
    return UNITS.sub("", question).strip() or question


def term_of(question: str) -> str:
    """Returns "Sepsis" for "Hat die Patientin eine Sepsis (z. B. Urosepsis)?". Empty if all of it is frame."""
    term = ASIDES.sub("", question).strip()
    if SENTENCE.match(term):
        term = EDGES.sub("", " ".join(AROUND_TERM.sub(" ", term).split()))
    return re.sub(r"(?i)(?<!nicht)(?<!not) (?:vorhanden|bekannt|present)$", "", term.rstrip("?: "))


def parts_of(term: str) -> list[str]:
    """The short terms that a term joins, as in "Übelkeit und Erbrechen". Empty for any other term."""
    parts = CONJUNCTION.split(term)
    are_short = all(0 < len(part.split()) <= MAX_PART_WORDS for part in parts)
    return parts if 1 < len(parts) <= MAX_PARTS and are_short and not DEPENDENT.search(term) else []


def heading_of(section: str) -> str:
    """Returns "Husten" for "Symptome: Husten", and the whole for any other section."""
    rest = section.partition(":")[2].strip()
    return rest if 0 < len(rest.split()) <= MAX_PART_WORDS and not SENTENCE.match(rest) else section


def qualifier_of(question: str) -> Qualifier:
    """Another term's negation in brackets, as in "Herzkrankheit (nicht Bluthochdruck)", does not count."""
    term = ASIDES.sub("", without_units(question)).rstrip("?. ")
    return _qualifier(NEGATION.search(term) or NEGATED_IN_BRACKETS.search(question), FAMILY.search(question))


def with_reading(qualifier: Qualifier, question: str, english: str) -> Qualifier:
    """Adds what the English reading shows, such as the sign of "HER2+"."""
    if sign := re.fullmatch(r"(?i)(?:(?!positive|negative).)+ (positive|negative)", english):
        qualifier |= Qualifier.POSITIVE if sign[1].lower() == "positive" else Qualifier.NEGATION
    is_double = Qualifier.NEGATION in qualifier and LACK.search(f"{question} {english}")
    return qualifier | Qualifier.DOUBLE if is_double else qualifier


def qualifier_of_name(name: str) -> Qualifier:
    return _qualifier(NEGATION_IN_NAME.search(name), FAMILY_IN_NAME.search(name))


def has_qualifier(name: str, qualifier: Qualifier) -> bool:
    """Whether a name says all that qualifies a question."""
    own = qualifier_of_name(name)
    if Qualifier.NEGATION in qualifier_of_name(LACK.sub("", name)) and LACK.search(name):
        own |= Qualifier.DOUBLE
    return qualifier in (own if "negative" in name.lower() else own | Qualifier.POSITIVE)


def _qualifier(negation: object, family: object) -> Qualifier:
    return (Qualifier.NEGATION if negation else Qualifier.NONE) | (Qualifier.FAMILY if family else Qualifier.NONE)
