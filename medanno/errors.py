"""The one exception for faults in a user's input, and the phrases that its messages share."""

import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches
from importlib.util import find_spec

FLAG_OWNERS = {"model": "the module", "data": "the DataModule", "trainer": "the Trainer"}
IN_PYTHON = " In Python, "
EXTRAS = {  # As in pyproject.toml: each extra's modules, with their requirements.
    "bertscore": {"bert_score": "bert-score>=0.3.13"},
    "codecs": {"imagecodecs": "imagecodecs>=2024.9.22", "tifffile": "tifffile>=2024.8"},
    "lora": {"peft": "peft>=0.18"},
    "open-clip": {"open_clip": "open-clip-torch>=3"},
    "serve": {"litserve": "litserve>=0.2.19"},
    "tokenizers": {"sacremoses": "sacremoses>=0.1", "sentencepiece": "sentencepiece>=0.2"},
}


class InputError(ValueError):
    """A fault in the user's files or settings. The message names the place, the cause and the remedy.

    Outside the command line, it also says which argument each of its flags stands for.
    """

    on_command_line = False

    def __str__(self) -> str:
        message = super().__str__()
        flags = dict.fromkeys(re.findall(r"--(model|data|trainer)\.(\w+)", message))
        if not flags or InputError.on_command_line or IN_PYTHON in message:
            return message
        meanings = (f"--{section}.{name} is {FLAG_OWNERS[section]}'s argument `{name}`" for section, name in flags)
        return f"{message}{IN_PYTHON}{', and '.join(meanings)}."


class ReportedElsewhere(InputError):
    """An input error that rank 0 has too, and prints."""


class MissingExtra(InputError):
    """The input may be sound, but an optional dependency is not installed."""


def some_of(items: Iterable[object], most: int = 5, separator: str = ", ") -> str:
    """The first few items, and how many more there are."""
    texts = [str(item) for item in items]
    more = [f"and {len(texts) - most} more"] if len(texts) > most else []
    return separator.join(texts[:most] + more)


def did_you_mean(word: str, choices: Iterable[str]) -> str:
    """A sentence, with a leading space, that suggests the nearest choice; empty if none is near."""
    nearest = get_close_matches(word, list(choices), n=1)
    return f" Did you mean {nearest[0]}?" if nearest else ""


def first_line(error: BaseException) -> str:
    """A library's error, short enough to quote."""
    return (str(error).strip().splitlines() or [type(error).__name__])[0][:200].rstrip(".")


def require(condition: bool, message: str) -> None:
    """Raises InputError with that message, unless the condition holds."""
    if not condition:
        raise InputError(message)


def require_extra(extra: str, feature: str) -> None:
    """Raises unless the extra is installed. The message names its packages, because medanno is not on PyPI."""
    if not all(map(find_spec, EXTRAS[extra])):
        packages = " ".join(f'"{requirement}"' for requirement in EXTRAS[extra].values())
        raise MissingExtra(f"{feature} needs the extra `{extra}`. Install it with: pip install {packages}")


@contextmanager
def loading(what: str, remedy: str = "Check the name and the connection.") -> Iterator[None]:
    """Turns any failure to load a pretrained model into an InputError. Each model library raises its own kinds."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        # Without sentencepiece, transformers says so, or knows no tokenizer, or takes the file for tiktoken's.
        if re.search("sentencepiece|sacremoses|build an AutoTokenizer|tiktoken", str(error), re.IGNORECASE):
            require_extra("tokenizers", what)
        if _is_offline(error):
            raise InputError(
                f"{what} has not been downloaded, and this machine is offline or cannot reach the hub. On one that "
                "can and that shares HF_HOME, run `medanno download` with the same --config or --ckpt, and the same "
                "--model.* flags."
            ) from error
        raise InputError(f"{what} cannot be loaded ({first_line(error)}). {remedy}") from error


def _is_offline(error: BaseException | None) -> bool:
    from huggingface_hub.errors import LocalEntryNotFoundError, OfflineModeIsEnabled

    if error is None or isinstance(error, LocalEntryNotFoundError | OfflineModeIsEnabled):
        return error is not None
    return _is_offline(error.__cause__ or error.__context__)
