"""The work of `medanno download`. It loads each model as a run would, so it fetches just the files that one needs."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from medanno import checkpoint
from medanno.config.flags import Flags
from medanno.config.jobs import Job, resolve
from medanno.config.local_models import MODEL_SETTINGS
from medanno.config.recipes import load_recipe
from medanno.errors import InputError, require
from medanno.formats.languages import base_language
from medanno.lists import as_list
from medanno.metrics.bertscore import BertScore
from medanno.models.base import System
from medanno.models.storage import load_system
from medanno.models.systems import system_class
from medanno.progress import note
from medanno.reproduce import forms, images
from medanno.runs.artifacts import artifact_name, fetch_checkpoint
from medanno.runs.stored import open_checkpoint
from medanno.translators import load_translator
from medanno.translators.ding import ding_file
from medanno.translators.seq2seq import Seq2Seq, load_model

PAPER_LANGUAGE = "de"


@dataclass
class Download:
    """What `download` was asked for."""

    flags: Flags
    config: list[str]
    ckpt: list[Path]
    reproduce: str | None
    quick: bool
    rows: list[str] | None
    translators: list[str] | None
    languages: list[str] | None
    bertscore: str | None


def fetch_all(args: Download) -> None:
    """One model that cannot be had does not keep the others from being fetched."""
    jobs, failures, ready = _jobs(args), [], {""}
    translators = list(forms.named_translators(args.translators or []).values())
    glossaries: list[str] = []

    def attempt(name: str, load: Callable[[], Any]) -> None:
        try:
            system = load()
        except InputError as error:
            failures.append(str(error))
            return
        encoders = system.all_encoders() if isinstance(system, System) else []
        translators.extend(filter(None, (getattr(encoder, "translator", None) for encoder in encoders)))
        glossaries.extend(as_list(getattr(system, "glossary", [])))
        if name not in ready:
            ready.add(name)
            print(f"Ready: {name}", flush=True)

    parts = [part for job in jobs for part in job.walk()]
    for part in {repr([part.system, part.model_settings(_first_encoder)]): part for part in parts}.values():
        model = part.model_settings(_first_encoder)
        attempt(_names_in(model), partial(_load_system, part, model))
    for member in dict.fromkeys(member for part in parts for member in part.members if isinstance(member, str)):
        attempt(member, partial(load_system, Path(member)))
    for path in args.ckpt:
        attempt(str(path), partial(_load_checkpoint, path, args.flags))
    languages = args.languages or [args.flags.data.get("language", "")]
    if not any(languages):
        languages = [job.data["language"] for job in jobs if job.data.get("language")]
    for name in _translation_models(translators, languages):
        attempt(name, partial(load_model, name))
    if "ding" in glossaries:
        attempt("Ding", ding_file)
    if args.bertscore:
        attempt(args.bertscore, partial(BertScore, args.bertscore))
    require(not failures, "\n".join(dict.fromkeys(failures)))
    also = " Ding must be on them too: in Debian's package, MEDANNO_CACHE or MEDANNO_DING." * ("ding" in glossaries)
    print(f"Nothing more is needed. Offline nodes must share this machine's HF_HOME.{also}")


def _jobs(args: Download) -> list[Job]:
    jobs = [resolve(load_recipe(name), args.flags) for name in args.config]
    if args.reproduce == "forms":
        recipes = [{"base": s.recipe, "model": s.model_settings()} for s in forms.annotators(args.quick)]
        jobs += [resolve(load_recipe(recipe), args.flags) for recipe in recipes]
    elif args.reproduce:
        jobs += images.row_jobs(args.reproduce, args.rows, args.quick, args.flags).values()
    return jobs


def _first_encoder(job: Job) -> str:
    """An encoder that is yet to be trained stands for the pretrained one that it starts from."""
    encoder = job.encoders()[0]
    return _first_encoder(encoder) if isinstance(encoder, Job) else encoder


def _names_in(model: Mapping[str, Any]) -> str:
    """A translator's models and a dictionary are named when they are fetched."""
    named = [model[key] for key in MODEL_SETTINGS if model.get(key) and key not in ("translator", "glossary")]
    return ", ".join(dict.fromkeys(name for item in named for name in as_list(item)))


def _load_system(job: Job, model: Mapping[str, Any]) -> Any:
    system = job.system_class(**model)
    system.load_pretrained()
    return system


def _translation_models(translators: list[str], languages: list[str]) -> list[str]:
    local = [model for model in map(load_translator, dict.fromkeys(translators)) if isinstance(model, Seq2Seq)]
    if not languages and any(model.name == "opus-mt" for model in local):
        note(f"opus-mt has a model for each language. This fetches {PAPER_LANGUAGE}; --languages names others.")
    foreign = [language for language in languages or [PAPER_LANGUAGE] if base_language(language) != "en"]
    return list(dict.fromkeys(model.model_name(language) for model in local for language in foreign))


def _load_checkpoint(path: Path, flags: Flags) -> System:
    file = fetch_checkpoint(artifact) if (artifact := artifact_name(path)) else path
    predicts = system_class(checkpoint.read(file)["system"]["name"]).predicts
    return open_checkpoint(path, flags).system if predicts else load_system(file)
