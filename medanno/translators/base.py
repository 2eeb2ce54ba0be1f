"""What every translator does."""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Mapping, Sequence

from medanno.formats.forms import Question
from medanno.formats.languages import base_language, language_tag


class Translator(ABC):
    """Puts texts into English."""

    def __init__(self, name: str) -> None:
        self.name = name

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.name!r})"

    @property
    def is_remote(self) -> bool:
        """Whether it sends the texts to another machine."""
        return False

    def translate(self, texts: Sequence[str], source_language: str | None = None) -> list[str]:
        """English for each text. English and blank texts come back as they are."""
        language = language_tag(source_language or "")
        distinct = [text for text in dict.fromkeys(texts) if text.strip()]
        if not distinct or base_language(language) == "en":
            return list(texts)
        translations = self._translations(distinct, language)
        return [translations.get(text, text) for text in texts]

    def translate_questions(self, questions: Sequence[Question]) -> list[str]:
        by_language = defaultdict(list)
        for question in questions:
            by_language[question.text_language].append(question.text)
        english = {language: iter(self.translate(texts, language or None)) for language, texts in by_language.items()}
        return [next(english[question.text_language]) for question in questions]

    @abstractmethod
    def check(self, source_language: str | None = None) -> None:
        """Raises InputError, before long work starts, if a key, file or model is missing. Translates nothing."""

    @abstractmethod
    def _translations(self, texts: Sequence[str], language: str) -> Mapping[str, str]:
        """For distinct texts. `language` is empty where it is unknown."""
