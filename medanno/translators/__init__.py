"""Translators into English: cloud services, a local model, a chat model, or a table of ready translations."""

from medanno.translators.base import Translator
from medanno.translators.loading import load_translator, translator_name

__all__ = ["Translator", "load_translator", "translator_name"]
