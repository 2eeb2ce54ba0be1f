"""A translator from the value of --model.translator."""

from collections.abc import Callable
from pathlib import Path

from medanno.errors import InputError, did_you_mean
from medanno.formats.tables.table import TABLE_SUFFIXES
from medanno.translators.base import Translator
from medanno.translators.chat import Chat
from medanno.translators.seq2seq import Seq2Seq
from medanno.translators.table import TranslationTable
from medanno.translators.vendors import DeepL, Google, Microsoft

VENDORS: dict[str, Callable[[str], Translator]] = {"deepl": DeepL, "google": Google, "microsoft": Microsoft}
NAMES = (*VENDORS, "chat", "opus-mt")


def translator_name(translator: str | None, chat_model: str | None) -> str | None:
    """What `load_translator` takes for these two settings."""
    return f"chat:{chat_model}" if chat_model and (translator or "").lower() == "chat" else translator


def load_translator(name: str, device: str = "cpu") -> Translator:
    """One of `NAMES`, a Hugging Face name or folder, a table's path, or chat:MODEL. Loads no model yet."""
    known, path = name.lower(), Path(name).expanduser()
    if known in VENDORS:
        return VENDORS[known](known)
    if known.partition(":")[0] == "chat":
        return Chat(name.partition(":")[2])
    if known != "opus-mt" and not path.is_dir():
        if path.is_file() or path.suffix.lower() in TABLE_SUFFIXES:
            return TranslationTable(str(path))
        if "/" not in name:
            raise InputError(
                f"The translator {name} is unknown. Give {', '.join(NAMES)}, a Hugging Face name (owner/model), "
                f"a model's folder or a table of translations.{did_you_mean(known, NAMES)}"
            )
    return Seq2Seq(known if known == "opus-mt" else str(path) if path.is_dir() else name, device)
