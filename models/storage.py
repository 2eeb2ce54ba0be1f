"""Systems to and from plain data: a checkpoint's sections, which are the `state_dict`'s extra state too."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import fields
from pathlib import Path
from typing import Any

import pytorch_lightning
import torch
from torch import Tensor

from medanno import checkpoint, migrations
from medanno.arguments import default_of
from medanno.encoders.deferred import open_encoder
from medanno.encoders.questions import QuestionEncoder
from medanno.errors import InputError, first_line, require
from medanno.inputs.services import named_services, services_in
from medanno.lists import as_list, plain_data
from medanno.registry import system_class, system_name

PROVENANCE = ("split_settings", "trained_on", "tuned_on", "member_groups", "seed", "has_own_transform")
PRETRAINED_SETTINGS = ("encoder", "image_size", "language_model", "summariser", "pooling", "lora", "vocabulary")
PARTS = ("members.", "baseline.")
TRAINED_ENCODER = ("trained_encoder.", "trained_weights.")
"""Where the `state_dict` has what the encoders' section has too. The file holds those tensors once."""
EXTRA_STATE = "_extra_state"  # torch's key.
OTHER_VOCABULARY = "has other concepts, or another order of them, than this module's `vocabulary`. Leave that out."
Content = Mapping[str, Any]


# Saving


def save_system(system: Any, path: Path) -> None:
    """Writes a file that Lightning reads too, without a Trainer's state."""
    state = {name: tensor.cpu() for name, tensor in tensors_in(system.state_dict()).items()}
    content = {"pytorch-lightning_version": pytorch_lightning.__version__, "hyper_parameters": system.settings()}
    complete(system, content := content | {"state_dict": state})
    checkpoint.write_tensors(path, content)


def complete(system: Any, content: dict[str, Any]) -> None:
    """Adds our sections to Lightning's checkpoint."""
    require(system.has_layers, f"{system_name(system)} has met no data yet, so there is nothing to save. Run it first.")
    # Weight averaging saves its own copy of the module, which lacks whatever was built or tuned after it.
    state = tensors_in(content["state_dict"])
    for name, tensor in tensors_in(system.state_dict()).items():
        if name not in state or getattr(state[name], "shape", None) != getattr(tensor, "shape", None):
            state[name] = tensor
    ours = sections(system, state)
    content.update(ours, state_dict=state | {EXTRA_STATE: ours})


def drop_parts_extra_state(system: Any, state: dict[str, Any], prefix: str, _: Any) -> None:
    """The post-hook of `state_dict`. A system's extra state covers its members and its baseline."""
    for part in ("baseline", *(f"members.{place}" for place in range(len(system.members)))):
        state.pop(f"{prefix}{part}.{EXTRA_STATE}", None)


def sections(system: Any, state: Content) -> dict[str, Any]:
    """Our part of a checkpoint, for the weights in `state`."""
    encoders: dict[str, Any] = {}
    record = _record(system, state, encoders)
    return {**checkpoint.header(), "system": record, "encoders": encoders}


def _record(system: Any, state: Content, encoders: dict[str, Any]) -> dict[str, Any]:
    """Adds the system's encoders to `encoders`."""
    for encoder in system.encoders:
        if system.is_training and not system.trained_share and not _reads_local_models(system):
            encoders.setdefault(encoder.key, {"name": encoder.name, "named_only": True})  # The key is a fingerprint.
        elif encoder.key not in encoders or checkpoint.is_named_only(encoders[encoder.key]):
            is_trained = system.trained_share and encoder is system.encoders[0]
            encoders[encoder.key] = encoder.trained_record(state, system.trained_on) if is_trained else encoder.record()
    return {
        "name": system_name(system),
        "settings": system.settings(),
        "objects": [*system.objects(), *system.missing_objects],
        "remembered": {name: getattr(system, name) for name in (*PROVENANCE, *system.remembered)},
        "run_id": system.run_id,
        "is_built": system.is_built or (system.is_training and not system.builds_after_training),
        "is_initialised": system.is_initialised,
        "trained_share": system.trained_share,
        "weights": {name: tensor for name, tensor in state.items() if not name.startswith(PARTS + TRAINED_ENCODER)},
        "encoders": [encoder.key for encoder in system.encoders],
        "members": [_record(m, below(state, f"members.{i}."), encoders) for i, m in enumerate(system.members)],
        "baseline": system.baseline and _record(system.baseline, below(state, "baseline."), encoders),
    }


def _reads_local_models(system: Any) -> bool:
    """A file, a folder or an object may be gone or changed when the checkpoint is read."""
    values = [item for value in system.settings().values() for item in as_list(value)]
    is_local = any(isinstance(v, str) and v and ("@" in v or Path(v).expanduser().exists()) for v in values)
    return is_local or "encoder" in system.objects()


# Loading


def load_system(path: Path, changes: Content | None = None, cls: Any = None) -> Any:
    """`changes` replace settings of the outermost system, or give its objects again. It must be a `cls`."""
    content = checkpoint.read(path)
    record, own = content["system"], _class_to_load(cls, content["system"]["name"], path)
    stored = record["settings"] | record["remembered"]
    for name, value in (changes or {}).items():
        is_free = name in (*own.adjustable, *record["objects"]) or (own.trains and name not in PRETRAINED_SETTINGS)
        is_kept = plain_data(value) == stored.get(name)
        require(is_free or is_kept, f"Another `{name}` would invalidate what {path} stores. Make a new system.")
    return restore_system(content, path, changes, own)


def restore_system(content: Content, path: Path, changes: Content | None = None, cls: Any = None) -> Any:
    changes, record = dict(changes or {}), content["system"]
    keeps_vocabulary = bool(changes.pop("vocabulary", None))  # As an argument, it would load the pretrained encoder.
    with _restoring(path):
        cls = cls or system_class(record["name"])
        system = cls(**migrations.stored_settings(record, cls) | changes)
    system.services = services_in(changes.get("translator"))
    _restore_into(system, content, path)
    system.missing_objects = [name for name in record["objects"] if name not in changes]
    if keeps_vocabulary:
        system.has_given_vocabulary = True
    return system


def adopt(system: Any, content: dict[str, Any], path: Path | str) -> None:
    """For the `ckpt_path` of an evaluation: the module becomes the checkpoint's, but for its adjustable settings."""
    migrations.require_whole(content, path)
    migrations.upgrade_checkpoint(content)
    _class_to_load(type(system), content["system"]["name"], path)
    require(not _has_other_vocabulary(system, content["system"]), f"{path}: {OTHER_VOCABULARY}")
    system.services = named_services(system)
    defaults = {setting.name: default_of(setting) for setting in fields(system)}
    for name, value in migrations.stored_settings(content["system"], type(system)).items():
        if name not in system.adjustable or getattr(system, name) == defaults[name]:
            setattr(system, name, value)
            system.hparams[name] = value
    _restore_into(system, content, path)
    content["state_dict"] = tensors_in(system.state_dict())


def resume(system: Any, content: dict[str, Any], path: Path | str) -> None:
    """For a system that is about to train on, and has its layers. Lightning loads the weights."""
    system.is_initialised = True
    if not (record := migrations.resumed_record(content)):
        return
    if not system.trained_share:
        _require_same_encoders(system, content, path)
    require(
        record["remembered"].get("vocabulary") == getattr(system, "vocabulary", None),
        f"{path}: was trained on other labels. Resume it on those, or give its encoder to a new system.",
    )
    _remember(system, record, system.remembered)


def before_loading(system: Any, state: dict[str, Any], prefix: str, *_: Any) -> None:
    """The pre-hook of `load_state_dict`. It gives the system the layers and the encoders that the state has."""
    extra, weights = state.setdefault(prefix + EXTRA_STATE, None), tensors_in(below(state, prefix))
    if extra and _has_other_vocabulary(system, extra["system"]):  # Without a head, it can still lend its encoder.
        require(any(name not in weights for name, _ in system.named_parameters()), f"The state_dict {OTHER_VOCABULARY}")
    elif extra and (system.is_training or _has_same_layers(system, extra["system"])):
        _update(system, extra)  # An optimiser may hold its parameters.
    elif extra:
        _restore_into(system, {**extra, "state_dict": weights}, "The state_dict")
    if not any(hasattr(system, part.rstrip(".")) for part in TRAINED_ENCODER):  # A member's is among its encoders.
        for name in [name for name in weights if name.startswith(TRAINED_ENCODER)]:
            del state[prefix + name]
    for name, buffer in list(system.named_buffers(remove_duplicate=False)):
        if name in weights and buffer.shape != weights[name].shape:  # A bank is registered empty.
            owner, _, attribute = name.rpartition(".")
            setattr(system.get_submodule(owner), attribute, buffer.new_empty(weights[name].shape))


def _has_other_vocabulary(system: Any, record: Content) -> bool:
    is_given = getattr(system, "has_given_vocabulary", False)
    return is_given and system.vocabulary != record["remembered"].get("vocabulary")


def _has_same_layers(system: Any, record: Content) -> bool:
    vocabulary = record["remembered"].get("vocabulary")
    return system.trains and system.has_layers and vocabulary == getattr(system, "vocabulary", None)


def _update(system: Any, content: Content) -> None:
    record = content["system"]
    _remember(system, record, system.remembered if system.is_training else (*PROVENANCE, *system.remembered))
    if record["baseline"] and not (system.is_training and system.baseline):
        system.baseline = _part(record["baseline"], None, content, {}, "The state_dict")
    if system.is_training:
        return
    system.is_built, system.is_initialised = record["is_built"], record["is_initialised"]
    if system.trained_share:
        system.encoders[0].trained_on = content["encoders"][record["encoders"][0]].get("trained_on", [])
    elif [encoder.key for encoder in system.encoders] != record["encoders"]:
        _open_encoders(system, record, content, {}, "The state_dict")
        _attach(system, record)
    system.bind_encoders()


def _restore_into(system: Any, content: Content, path: Path | str) -> None:
    """Gives the system the checkpoint's encoders, layers, weights and members."""
    with _restoring(path):
        state = content.get("state_dict") and tensors_in(content["state_dict"])
        require_numbers(state or {}, f"{path}: its training diverged")
        _fill(system, content["system"], state, content, {}, path, is_root=True)
        system.eval()


def _fill(
    system: Any,
    record: Content,
    state: Content | None,
    content: Content,
    opened: dict[str, Any],
    path: Path | str,
    is_root: bool = False,
) -> None:
    """`opened` has the encoders that other parts have opened, by their keys."""
    _remember(system, record, (*PROVENANCE, *system.remembered))
    system.run_id = record["run_id"]
    _open_encoders(system, record, content, opened, path)
    if system.trained_share is None:
        system.trained_share = record["trained_share"]
    if is_root:  # An ensemble's stay off the device.
        _attach(system, record)
    system.create_layers()
    system.has_pretrained, system.has_layers, system.is_training = True, True, False
    system.is_built, system.is_initialised = record["is_built"], record["is_initialised"]
    system.bind_encoders()
    system.members, system.baseline = torch.nn.ModuleList(), None
    attached = {name: tensor for name, tensor in system.state_dict().items() if name.startswith(TRAINED_ENCODER)}
    weights = {name: tensor for name, tensor in (state or record["weights"]).items() if not name.startswith(PARTS)}
    system.load_state_dict(attached | weights)
    for place, held in enumerate(record["members"]):
        system.members.append(_part(held, state and below(state, f"members.{place}."), content, opened, path))
    if record["baseline"]:
        system.baseline = _part(record["baseline"], state and below(state, "baseline."), content, opened, path)


def _part(record: Content, state: Content | None, content: Content, opened: dict[str, Any], path: Path | str) -> Any:
    cls = system_class(record["name"])
    _fill(system := cls(**migrations.stored_settings(record, cls)), record, state, content, opened, path)
    system.services = set()
    return system


def _remember(system: Any, record: Content, names: tuple[str, ...]) -> None:
    for name in names:
        if name in record["remembered"]:  # What a later release remembers in addition keeps its initial value.
            setattr(system, name, record["remembered"][name])


def _attach(system: Any, record: Content) -> None:
    if system.trained_share or record["trained_share"]:
        system.encoders[0].attach_to(system)


def _open_encoders(system: Any, record: Content, content: Content, opened: dict[str, Any], path: Path | str) -> None:
    held = {key: content["encoders"][key] for key in record["encoders"]}
    if any(map(checkpoint.is_named_only, held.values())):
        if [encoder.key for encoder in system.encoders] != record["encoders"]:
            system.load_pretrained()
        _require_same_encoders(system, content, path)
        return
    file = Path(path) / checkpoint.FILE_NAME if Path(path).is_dir() else Path(path)
    networks = dict(zip(record["encoders"], as_list(getattr(system, "encoder", None)), strict=False))
    for key in held.keys() - opened.keys():
        is_questions = held[key].get("kind") == "questions"
        opened[key] = (
            QuestionEncoder.from_record(held[key])
            if is_questions
            else open_encoder(held[key], file, key, networks.get(key))
        )
    system.encoders = [opened[key] for key in record["encoders"]]


def _require_same_encoders(system: Any, content: Content, path: Path | str) -> None:
    def is_same(encoder: Any, key: str) -> bool:
        if encoder.key == key or "encoder" not in system.objects():
            return encoder.key == key
        # The key of a user's own network also depends on the machine's rounding.
        own, stored = encoder.record()["weights"], content["encoders"][key].get("weights", {})
        return own.keys() == stored.keys() and all(torch.equal(own[name], stored[name]) for name in own)

    record = content["system"]
    require(
        len(system.encoders) == len(record["encoders"]) and all(map(is_same, system.encoders, record["encoders"])),
        f"{path}: was trained on another encoder, or {record['settings'].get('encoder', 'yours')} has changed since. "
        "Restore that encoder, or train again.",
    )


def _class_to_load(cls: Any, name: str, path: Path | str) -> Any:
    """The more specific of `cls` and the checkpoint's class."""
    stored = cls if cls and name == cls.__qualname__ else system_class(name)
    if cls and not issubclass(stored, cls) and not issubclass(cls, stored):
        raise InputError(f"{path}: holds {name}, which is {stored.__name__} and not {cls.__name__}. Load it as that.")
    return stored if not cls or issubclass(stored, cls) else cls


@contextmanager
def _restoring(path: Path | str) -> Iterator[None]:
    try:
        with torch.random.fork_rng(devices=[]):  # Layers draw initial weights, which must not shift a run's seed.
            yield
    except (KeyError, TypeError, RuntimeError) as error:
        raise InputError(
            f"{path}: is incomplete, or does not fit this module or the installed libraries ({first_line(error)}). "
            "Copy it again, or install the versions in its run's config.yaml."
        ) from error


def require_numbers(state: Content, cause: str) -> None:
    tensors = (tensor for tensor in state.values() if isinstance(tensor, Tensor) and tensor.is_floating_point())
    require(
        all(not tensor.numel() or bool(tensor.max() < torch.inf) for tensor in tensors),  # NaN fails this too.
        f"{cause}, and the weights are not numbers. Train with a lower --model.lr.",
    )


def tensors_in(state: Content) -> dict[str, Any]:
    """A system's `state_dict` without its extra state."""
    return {name: value for name, value in state.items() if name != EXTRA_STATE}


def below(state: Content, prefix: str) -> dict[str, Any]:
    """The `state_dict` of the submodule with that prefix."""
    return {name.removeprefix(prefix): tensor for name, tensor in state.items() if name.startswith(prefix)}
