"""Checks a section's settings against a class's signature, with jsonargparse."""

import json
import os
import re
import warnings
from argparse import SUPPRESS
from collections.abc import Mapping
from copy import deepcopy
from dataclasses import fields, is_dataclass
from functools import cache
from typing import Any

import yaml
from jsonargparse import ArgumentError, ArgumentParser, set_parsing_settings

from medanno.arguments import python_only, with_flag_types
from medanno.errors import InputError, did_you_mean

UNWRITABLE = "Unable to serialize instance"


def complete(cls: type, section: str, settings: Mapping[str, Any], flags: Mapping[str, str]) -> dict[str, Any]:
    """Every setting of the class as plain data: its defaults, then `settings`, then `flags`."""
    # An ensemble's members mostly have equal sections, and parsing a Trainer's takes a tenth of a second.
    return deepcopy(_complete(cls, section, json.dumps([settings, flags], default=str)))


@cache
def _complete(cls: type, section: str, as_json: str) -> dict[str, Any]:
    settings, flags = json.loads(as_json)
    if os.environ.get("WANDB_SWEEP_ID"):  # `wandb agent` spells a sweep file's null as Python does.
        flags = {name: "null" if value == "None" else value for name, value in flags.items()}
    parser, known = _parser(cls, section), defaults(cls, section)
    for name in [*settings, *flags]:
        if (setting := str(name).partition(".")[0].rstrip("+")) not in known:
            options = [f"--{section}.{option}" for option in known]
            hint = did_you_mean(f"--{section}.{setting}", options)
            raise InputError(f"--{section}.{name} is not a setting of this recipe.{hint} --list_flags lists them.")
    try:
        parsed = parser.parse_object({section: dict(settings)})
        parsed = parser.parse_args([f"--{section}.{name}={value}" for name, value in flags.items()], parsed)
        return _plain(parser, parsed, section)
    except ArgumentError as error:
        if missing := re.search(r"No module named '(.*?)'", str(error)):
            raise InputError(
                f"A class_path in the {section} settings needs the module {missing[1]}, which is missing. "
                "Install it, or add --import FILE."
            ) from error
        lines = [line.strip() for line in str(error).replace('Parser key "', '"--').splitlines()]
        raise InputError(f"{' '.join(lines[:2])[:300]} --list_flags says what it takes.") from error


@cache
def defaults(cls: type, section: str) -> dict[str, Any]:
    parser = _parser(cls, section)
    return _plain(parser, parser.get_defaults(), section)


def changed(cls: type, section: str, settings: Mapping[str, Any]) -> dict[str, Any]:
    """Those settings that differ from the class's defaults."""
    return {name: value for name, value in settings.items() if value != defaults(cls, section)[name]}


def without_unused_options(cls: type, section: str, settings: Mapping[str, Any]) -> dict[str, Any]:
    """Less the keyword-only settings that have their default, so that adding one changes no member's key."""
    options = {setting.name for setting in fields(cls) if setting.kw_only} if is_dataclass(cls) else set()
    unused = defaults(cls, section) | getattr(cls, "earlier_settings", {})
    return {name: value for name, value in settings.items() if name not in options or value != unused[name]}


def with_objects(cls: type, section: str, settings: Mapping[str, Any]) -> dict[str, Any]:
    """The settings, with each `class_path` in them, such as a Trainer's callback, made into its object."""
    parser = _parser(cls, section)
    return dict(vars(parser.instantiate(parser.parse_object({section: changed(cls, section, settings)}))[section]))


def help_text(cls: type, section: str) -> str:
    set_parsing_settings(docstring_parse_attribute_docstrings=True)  # Only now, because it parses each class's source.
    try:
        text = _parser.__wrapped__(cls, section).format_help()
    finally:
        set_parsing_settings(docstring_parse_attribute_docstrings=False)
    # jsonargparse adds an option for the whole section, which medanno does not take.
    return re.sub(rf"^  --{section} CONFIG.*\n( {{4,}}.*\n)*", "", text, flags=re.M).strip()


def _plain(parser: ArgumentParser, parsed: Any, section: str) -> dict[str, Any]:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", f"(?s).*{UNWRITABLE}")
        return _writable(yaml.safe_load(parser.dump(parsed, skip_unset=False)).get(section) or {})


def _writable(value: Any) -> Any:
    """Without the defaults that are objects, such as a callback's `torch.device`. Left out, they stay the default."""
    if isinstance(value, dict):
        return {key: _writable(item) for key, item in value.items() if not str(item).startswith(UNWRITABLE)}
    return list(map(_writable, value)) if isinstance(value, list) else value


@cache
def _parser(cls: type, section: str) -> ArgumentParser:
    parser = ArgumentParser(exit_on_error=False, add_help=False, usage=SUPPRESS)
    skipped = {"members", *python_only(cls)}  # A recipe has its own key for members.
    parser.add_class_arguments(with_flag_types(cls), section, instantiate=False, skip=set[Any](skipped))
    if section == "trainer":
        parser.set_defaults({"trainer.sync_batchnorm": True})  # Or the number of processes would change the result.
    return parser
