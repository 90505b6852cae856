"""Works out what kind of source some files are."""

import os
import re
from collections import Counter
from collections.abc import Callable
from contextlib import suppress

from chunkwell.errors import InputError
from chunkwell.importers.formats import matlab
from chunkwell.importers.formats.arrays import ARRAY_SUFFIXES, plan_arrays
from chunkwell.importers.formats.coco import is_coco, plan_coco
from chunkwell.importers.formats.events import EVENT_SUFFIXES, plan_events
from chunkwell.importers.formats.images import IMAGE_SUFFIXES, images_in, plan_frames, plan_images
from chunkwell.importers.formats.tables import TABLE_SUFFIXES, plan_table
from chunkwell.importers.formats.text import load_json
from chunkwell.importers.formats.webdataset import key_and_field, plan_webdataset
from chunkwell.importers.plan import Plan, Settings
from chunkwell.importers.sources import TAR_ENDINGS, File

# Each kind's planner, and the files that it is given. None: all of them.
KINDS: dict[str, tuple[Callable[[list[File], Settings], Plan], set[str] | None]] = {
    "images": (plan_images, IMAGE_SUFFIXES),
    "frames": (plan_frames, IMAGE_SUFFIXES),
    "coco": (plan_coco, None),
    "events": (plan_events, EVENT_SUFFIXES | {".mat"}),
    "arrays": (plan_arrays, ARRAY_SUFFIXES),
    "table": (plan_table, None),
    "webdataset": (plan_webdataset, None),
}
_FAMILIES = {
    "images": IMAGE_SUFFIXES,
    "events": EVENT_SUFFIXES,
    "arrays": ARRAY_SUFFIXES,
    "table": TABLE_SUFFIXES,
}


def plan_files(files: list[File], kind: str | None, settings: Settings, from_tar: bool) -> Plan:
    if not files:
        raise InputError("there are no files to import; check the path, --include and --exclude")
    kind = kind or _detect(files, settings, from_tar)
    if kind not in KINDS:
        raise InputError(f"a kind is one of {', '.join(KINDS)}; found {kind!r}")
    planner, suffixes = KINDS[kind]
    taken = [file for file in files if suffixes is None or file.suffix in suffixes]
    if not taken:
        raise InputError(
            f"none of the {len(files):,} files is of the kind {kind!r}: {_listed(files)}"
        )
    plan = planner(taken, settings)
    if len(taken) < len(files):
        others = [file for file in files if suffixes and file.suffix not in suffixes]
        plan.found += f" (passing over {_listed(others)})"
    return plan


def _listed(files: list[File]) -> str:
    counts = Counter(file.suffix or "no extension" for file in files).most_common(5)
    return ", ".join(f"{count:,} {suffix}" for suffix, count in counts)


def _detect(files: list[File], settings: Settings, from_tar: bool) -> str:
    counts = {
        kind: sum(file.suffix in suffixes for file in files) for kind, suffixes in _FAMILIES.items()
    }
    typed = {(key_and_field(file.path)[0], file.suffix) for file in files}
    if from_tar and 2 * len({key for key, _ in typed}) <= len(typed):
        return "webdataset"
    if any(file.path.lower().endswith(TAR_ENDINGS) for file in files) and not counts["images"]:
        return "webdataset"
    if settings.media or settings.labels or settings.label:
        return "table"
    documents = [file for file in files if file.suffix == ".json"]
    if 0 < len(documents) <= 20 and settings.masks is None:
        for file in sorted(documents, key=lambda file: file.size):
            with suppress(InputError):
                if is_coco(load_json(file, settings.encoding)):
                    return "coco"
    (kind, most), (other, second) = Counter(counts).most_common(2)
    if not most or 2 * second > most:
        found = f"both {kind} and {other}" if most else "no kind that can be imported"
        raise InputError(
            f"the files are of {found} ({_listed(files)}); choose with --kind or --include"
        )
    if kind == "arrays" and _is_st_mnist(files):
        return "events"
    return "frames" if kind == "images" and settings.masks is None and _are_frames(files) else kind


def _is_st_mnist(files: list[File]) -> bool:
    mats = [file for file in files if file.suffix == ".mat"]
    with suppress(Exception):
        for name, load in matlab.variables(mats[len(mats) // 2].read()):
            if name == "spiketrain":
                return len(load()) == 101
    return False


def _are_frames(files: list[File]) -> bool:
    """Numbered alike in every folder, and either called frames or filed under class and video."""
    folders: dict[str, list[str]] = {}
    for file in images_in(files):
        folders.setdefault(file.folder, []).append(os.path.basename(file.stem).lower())
    firsts = {names[0] for names in folders.values()}
    patterns = {re.sub(r"\d+", "#", name) for names in folders.values() for name in names}
    if len(firsts) > 1 or len(patterns) > 1 or min(map(len, folders.values())) < 2:
        return False
    # In train/cat and test/cat the inner names repeat. Videos' names do not.
    inner = {folder.rpartition("/")[2] for folder in folders}
    outer = {folder.rpartition("/")[0] for folder in folders}
    return "frame" in min(patterns) or (len(outer) > 1 and len(inner) == len(folders))
