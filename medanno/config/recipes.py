"""Reading recipes: YAML, with `base` merged in and `folds` written out."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from medanno import migrations
from medanno.errors import InputError, did_you_mean, require
from medanno.formats.text import read_text
from medanno.registry import registered_systems

Recipe = dict[str, Any]
FOLDER = Path(__file__).parent.parent / "recipes"
TASKS = ("concepts", "captions", "forms")
KEY_TYPES = {
    **dict.fromkeys(("name", "description", "base", "system"), str),
    **dict.fromkeys(("model", "data", "trainer", "wandb", "versions"), dict),
    **dict.fromkeys(("seed", "folds", "fold", "group"), int),
    "members": list,
}


@dataclass(frozen=True)
class Profile:
    """Changes to shipped recipes, wherever they occur in a tree of members: the quick profile is one."""

    recipes: dict[str, Recipe] = field(default_factory=dict)
    folds: int | None = None


def recipe_names() -> list[str]:
    names = [f"{task}/{path.stem}" for task in TASKS for path in (FOLDER / task).glob("*.yaml")]
    return sorted(names, key=lambda name: re.sub(r"\d+", lambda digits: digits[0].zfill(3), name))


def describe_recipes() -> str:
    return "\n".join(f"  {name:32}{read_yaml(FOLDER / f'{name}.yaml')['description']}" for name in recipe_names())


class _Loader(yaml.SafeLoader):
    def construct_mapping(self, node: Any, deep: bool = False) -> Any:
        """PyYAML would let a second `model:` replace the first, in silence."""
        keys = [key.value for key, _ in node.value]
        for position, (key, _) in enumerate(node.value):
            if key.value in keys[:position] and key.value != "<<":
                raise yaml.MarkedYAMLError(problem=f"{key.value} stands twice", problem_mark=key.start_mark)
        return super().construct_mapping(node, deep)


def read_yaml(path: Path) -> dict[str, Any]:
    try:
        content = yaml.load(_as_typed(read_text(path)), _Loader)
    except InputError:
        raise
    except (ValueError, RecursionError) as error:  # An impossible date, or nesting without end.
        raise InputError(f"{path}: is not valid YAML ({error}). Correct it.") from error
    except yaml.YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        place = f"{path}, line {mark.line + 1}" if mark else path
        raise InputError(f"{place}: is not valid YAML ({getattr(error, 'problem', error)}). Correct it.") from error
    require(isinstance(content, dict), f"{path}: is not a recipe. It needs keys such as `base` or `system`.")
    return content


def _as_typed(text: str) -> str:
    """Without what pasting and editors add: a Markdown fence, and tabs or no-break spaces where YAML wants spaces."""
    text = re.sub(r"(?m)^```\w*$", "", text)
    text = re.sub(r"(?m)^[ \xa0]+|(?<=:)[\t\xa0]", lambda gap: " " * len(gap[0]), text)
    # Beside lines that are indented with spaces, a tab's depth would be a guess.
    return text if re.search(r"(?m)^ +\S", text) else re.sub(r"(?m)^\t+", lambda tabs: "  " * len(tabs[0]), text)


def load_recipe(source: str | Recipe, profile: Profile | None = None) -> Recipe:
    """`source` is a shipped recipe's name, a YAML file or a recipe itself. Its own `folds` stay, for `resolve`."""
    profile = profile or Profile()
    whole = _read(source, Path(), profile, ())
    outer = {"folds": whole.pop("folds")} if "folds" in whole and "fold" not in whole else {}
    recipe, *further_folds = _expand(whole, profile)
    require(not further_folds, "Only a member's encoder can have `folds`. For one fold, add `fold: 0`.")
    return recipe | outer


def merge(base: Mapping[str, Any], changes: Mapping[str, Any]) -> Recipe:
    """Sections are merged setting by setting. A setting, even an encoder's recipe, is replaced whole."""
    sections = {key: {**base.get(key, {}), **changes[key]} for key in changes if KEY_TYPES.get(key) is dict}
    return {**base, **changes, **sections}


def _read(source: str | Recipe, folder: Path, profile: Profile, parents: tuple[str, ...]) -> Recipe:
    if isinstance(source, str):
        if (path := _find(source, folder)) is None:
            return {"name": source, "system": source}
        require(str(path.resolve()) not in parents, f"{path}: is its own base or member. Break the circle.")
        content = {"name": source if source in recipe_names() else path.stem, **read_yaml(path)}
        recipe = _read(migrations.upgrade_recipe(content), path.parent, profile, (*parents, str(path.resolve())))
        return merge(recipe, profile.recipes.get(source, {}))
    place = parents[-1] if parents else "The recipe"
    recipe = _checked(source, place)

    def nested(item: Any) -> Any:
        require(isinstance(item, str | dict), f"{place}: {item!r} is neither a recipe nor a checkpoint's path.")
        is_checkpoint = isinstance(item, str) and item.endswith(".ckpt")
        return _beside(item, folder) if is_checkpoint else _read(item, folder, profile, parents)

    if "members" in recipe:
        recipe["members"] = [nested(member) for member in recipe["members"]]
    if "encoder" in recipe.get("model", {}):
        encoder = map_setting(recipe["model"]["encoder"], lambda e: nested(e) if isinstance(e, dict) else e)
        recipe = merge(recipe, {"model": {"encoder": encoder}})
    if "base" in recipe:
        recipe = merge(_read(recipe.pop("base"), folder, profile, parents), recipe)
    require("system" in recipe, f"{place}: names no system. Add `base: RECIPE` or `system: NAME`.")
    return recipe


def map_setting(setting: Any, change: Callable[[Any], Any]) -> Any:
    """Some settings, such as `encoder`, hold one item or a list of them."""
    return [change(item) for item in setting] if isinstance(setting, list) else change(setting)


def _checked(recipe: Recipe, place: str) -> Recipe:
    recipe = {key: value for key, value in recipe.items() if value is not None}
    for key, value in recipe.items():
        hint = did_you_mean(str(key), KEY_TYPES)
        require(key in KEY_TYPES, f"{place}: unknown key `{key}`.{hint} The keys are: {', '.join(KEY_TYPES)}.")
        kind = {str: "text", dict: "a mapping of settings", int: "a whole number", list: "a list"}[KEY_TYPES[key]]
        require(isinstance(value, KEY_TYPES[key]), f"{place}: `{key}` must be {kind}, not {value!r}.")
    require(recipe.get("folds", 2) > 1, f"{place}: `folds` must be at least 2.")
    return recipe


def _beside(path: str, folder: Path) -> str:
    """A relative path is looked for beside the recipe that names it, then in the current folder."""
    return str(folder / path) if (folder / path).exists() else path


def _find(name: str, folder: Path) -> Path | None:
    """The recipe's file. None for a registered system's name, which stands for its defaults."""
    if name in recipe_names():
        return FOLDER / f"{name}.yaml"
    if (path := Path(_beside(name, folder))).is_file():
        require(path.suffix != ".ckpt", f"{path}: is a checkpoint, not a recipe. Use --ckpt.")
        return path
    if name in registered_systems():
        return None
    raise InputError(
        f"Unknown recipe {name}: it is neither a shipped recipe nor a file.{did_you_mean(name, recipe_names())} "
        "`medanno train --help` lists the recipes. For a system of your own, add --import FILE."
    )


def _expand(recipe: Recipe, profile: Profile) -> list[Recipe]:
    """One recipe for each of its folds (or the one `fold`), or of its encoder's. A member's folds share a `group`."""
    recipe = dict(recipe)
    if "members" in recipe:
        recipe["members"] = [
            fold if isinstance(fold, str) else {"group": group, **fold}
            for group, member in enumerate(recipe["members"])
            for fold in ([member] if isinstance(member, str) else _expand(member, profile))
        ]
    variants = [recipe]
    encoder = recipe.get("model", {}).get("encoder")
    if isinstance(encoder, dict):
        variants = [merge(recipe, {"model": {"encoder": fold}}) for fold in _expand(encoder, profile)]
    elif isinstance(encoder, list):
        encoders = [fold for e in encoder for fold in (_expand(e, profile) if isinstance(e, dict) else [e])]
        variants = [merge(recipe, {"model": {"encoder": encoders}})]
    if "folds" not in recipe:
        return variants
    require(len(variants) == 1, "A member and its encoder cannot both have `folds`. Remove one of the two.")
    folds = profile.folds or recipe["folds"]
    whole = {key: value for key, value in variants[0].items() if key not in ("folds", "fold")}
    wanted = [recipe["fold"]] if "fold" in recipe else range(folds)
    return [merge(whole, {"data": {"folds": folds, "fold": fold}}) for fold in wanted]
