"""Questions and terminologies that a script holds in memory."""

from collections.abc import Mapping, Sequence
from typing import Any

from medanno.errors import did_you_mean, require
from medanno.formats.forms.items import one_line
from medanno.formats.forms.questions import Question
from medanno.formats.languages import language_tag
from medanno.formats.terminologies.names import Name

TEXT_KEYS = ("text", "id", "section", "parent", "form", "language")


def questions_from(inputs: Sequence[Any], language: str) -> list[Question]:
    """Each is a text, or a dict with `text` and perhaps `options` and the other `TEXT_KEYS`."""
    questions = [_question(given, position, language) for position, given in enumerate(inputs)]
    require(
        len({question.id for question in questions}) == len(questions), "Several questions have one id. Make it unique."
    )
    return questions


def names_from(terminology: Mapping[Any, Any]) -> list[Name]:
    """Each id maps to a name, or to several with the preferred one first."""
    require(bool(terminology), "The terminology is empty. Give it ids and their names.")
    names = []
    for key, given in terminology.items():
        id_, texts = str(key).strip(), given if isinstance(given, list | tuple) else [given]
        are_texts = bool(texts) and all(isinstance(text, str) and text.strip() for text in texts)
        require(
            bool(id_) and are_texts,
            f"The terminology's {key!r} has {given!r:.80}. Give each id a name, or a list of names.",
        )
        for place, text in enumerate(dict.fromkeys(map(one_line, texts))):
            names.append(Name(id_, text, "own:synonym" if place else "own:preferred", id_))
    return names


def _question(given: Any, position: int, language: str) -> Question:
    place = f"The question at position {position}"
    require(
        isinstance(given, str | Mapping), f"predict takes the questions' texts or dicts, not {type(given).__name__}."
    )
    # pandas gives NaN for an empty cell, and only that is unequal to itself.
    cells = {"text": given} if isinstance(given, str) else {k: v for k, v in given.items() if v is not None and v == v}
    options = cells.pop("options", ())
    require(isinstance(options, list | tuple), f"{place} has options that are no list. Give a list of texts.")
    for key, value in cells.items():
        require(
            key in TEXT_KEYS,
            f"{place} has the key {key!r}. Use {', '.join(TEXT_KEYS)} or options.{did_you_mean(str(key), TEXT_KEYS)}",
        )
        require(
            isinstance(value, str) or key == "id", f"{place} has a {type(value).__name__} as its {key}. Give a text."
        )
    texts = {"id": str(position), "text": ""} | {key: one_line(str(value)) for key, value in cells.items()}
    require(bool(texts["text"]), f"{place} is empty. Leave it out.")
    texts["language"] = language_tag(texts.get("language", "")) or language
    return Question(**texts, options=tuple(one_line(str(option)) for option in options))  # type: ignore[arg-type]
