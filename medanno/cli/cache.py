"""Shows the cache, or prunes it. What is pruned is made again when it is next needed.

medanno cache [--json]
medanno cache prune                      # only what killed jobs left behind
medanno cache prune --older_than 30      # and what was not used for 30 days
medanno cache prune --max_size 20G       # or all but the latest used that fit
medanno cache prune --kind pixels        # or all of a kind. With one of the above, only those of that kind
medanno cache prune --all                # or everything

Translations, dictionaries and W&B artifacts go only if --kind names them. What a running job uses is kept.
"""

import argparse
import json
import math
import re
import time
from collections.abc import Sequence
from datetime import datetime
from typing import Any

from medanno.cache.entries import KINDS, Entry, cache_entries
from medanno.cache.folder import cache_root
from medanno.errors import InputError, require
from medanno.progress import note

UNITS = "BKMGT"
ONLY_IF_NAMED = ("translations", "dictionaries", "artifacts")  # They cost money, or a connection that nodes may lack.


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("action", nargs="?", choices=("show", "prune"), default="show")
    parser.add_argument(
        "--kind", action="append", choices=KINDS, help="only this kind, or with --all this too; repeatable"
    )
    parser.add_argument("--older_than", type=float, metavar="DAYS", help="prune what was not used for so long")
    parser.add_argument("--max_size", metavar="SIZE", help="prune down to this size, such as 500M or 20G")
    parser.add_argument("--all", action="store_true", help="prune all but translations, dictionaries and artifacts")
    parser.add_argument("--dry_run", action="store_true", help="only say what prune would remove")
    parser.add_argument("--json", action="store_true", help="print JSON, for scripts")


def run(args: argparse.Namespace) -> None:
    has_limit = args.older_than is not None or args.max_size is not None
    require(not (args.all and has_limit), "--all leaves nothing for --older_than or --max_size. Give one or the other.")
    require((args.older_than or 0) >= 0, "--older_than must be 0 days or more.")
    entries = cache_entries(cache_root())
    if args.action == "prune":
        _prune(entries, args, has_limit)
        return
    require(not (has_limit or args.all or args.dry_run), "That flag is for pruning. Write: medanno cache prune …")
    entries = [entry for entry in entries if entry.kind in (args.kind or KINDS)]
    facts = _facts(entries)
    print(
        json.dumps(facts, indent=2)
        if args.json
        else "\n".join([f"{facts['folder']}: {_size(facts['bytes'])}", *_lines(facts)])
    )


def _prune(entries: Sequence[Entry], args: argparse.Namespace, has_limit: bool) -> None:
    kinds = [
        kind
        for kind in KINDS
        if kind in (args.kind or ()) or (kind not in ONLY_IF_NAMED and (args.all or not args.kind))
    ]
    room = math.inf if args.max_size is None else _bytes(args.max_size)
    removed: list[dict[str, Any]] = []
    for entry in sorted((entry for entry in entries if entry.kind in kinds), key=lambda entry: -entry.last_use):
        is_old = args.older_than is not None and time.time() - entry.last_use >= args.older_than * 86_400
        if is_old or entry.size > room or ((args.all or args.kind) and not has_limit):
            described = _entry_facts(entry)  # While its name can still be read.
            if entry.remove(args.dry_run):
                removed.append(described)
                continue
            note(f"Kept {entry.folder}: a running job uses it, or it is not yours.")
        room -= entry.size
    freed, gone = sum(entry["bytes"] for entry in removed), {entry["folder"] for entry in removed}
    for entry in (entry for entry in entries if str(entry.folder) not in gone):
        freed += sum(entry.files[name].st_size for name in entry.leftovers())
        entry.remove_files([] if args.dry_run else entry.leftovers())
    facts = {"folder": str(cache_root()), "bytes": freed, "entries": removed}
    summary = f"{'Would free' if args.dry_run else 'Freed'} {_size(freed)}."
    print(json.dumps(facts, indent=2) if args.json else "\n".join([*_lines(facts), summary]))


def _facts(entries: Sequence[Entry]) -> dict[str, Any]:
    return {
        "folder": str(cache_root()),
        "bytes": sum(entry.size for entry in entries),
        "leftover_bytes": sum(entry.files[name].st_size for entry in entries for name in entry.leftovers()),
        "entries": list(map(_entry_facts, entries)),
    }


def _entry_facts(entry: Entry) -> dict[str, Any]:
    last_use = datetime.fromtimestamp(entry.last_use).isoformat(" ", "minutes")
    return {
        "kind": entry.kind,
        "name": entry.name,
        "bytes": entry.size,
        "last_use": last_use,
        "folder": str(entry.folder),
    }


def _lines(facts: dict[str, Any]) -> list[str]:
    lines = []
    for kind in KINDS:
        if own := [entry for entry in facts["entries"] if entry["kind"] == kind]:
            lines.append(f"{kind}: {_size(sum(entry['bytes'] for entry in own))}")
            lines += [f"  {_size(e['bytes']):>9}  used {e['last_use']}  {e['name'] or e['folder'][-32:]}" for e in own]
    if facts.get("leftover_bytes"):
        lines.append(
            f"Of these, killed jobs left {_size(facts['leftover_bytes'])}, which `medanno cache prune` removes."
        )
    return lines


def _bytes(size: str) -> int:
    if not (found := re.fullmatch(r"(\d+(?:\.\d+)?) ?([KMGT]?)(I?B)?", size.upper())):
        raise InputError(f"--max_size {size}: is not a size. Write it as 500M or 20G.")
    return int(float(found[1]) * 1024 ** UNITS.index(found[2] or "B"))


def _size(count: int) -> str:
    power = min(max(count.bit_length() - 1, 0) // 10, len(UNITS) - 1)
    return f"{count / 1024**power:.1f} {UNITS[power]}iB" if power else f"{count} B"
