"""Works out what kind of source some files are, and accounts for those that it does not use."""

import os
import re
from collections import Counter
from collections.abc import Callable, Collection
from functools import partial
from typing import NamedTuple

from chunkwell.errors import InputError
from chunkwell.importers.archives import TAR_ENDINGS
from chunkwell.importers.files import File, by_suffix
from chunkwell.importers.formats.arrays import ARRAY_SUFFIXES, plan_arrays
from chunkwell.importers.formats.coco import is_coco, plan_coco
from chunkwell.importers.formats.event_labels import label_files
from chunkwell.importers.formats.events import (
    EVENT_SUFFIXES,
    are_recordings,
    is_event_dataset,
    plan_events,
)
from chunkwell.importers.formats.images import images_in, plan_frames, plan_images
from chunkwell.importers.formats.media import plan_media
from chunkwell.importers.formats.metadata import is_metadata, with_metadata
from chunkwell.importers.formats.nifti import NIFTI_SUFFIXES, plan_nifti
from chunkwell.importers.formats.tables import TABLE_SUFFIXES, plan_table
from chunkwell.importers.formats.text import load_json
from chunkwell.importers.formats.voc import is_voc, plan_voc
from chunkwell.importers.formats.webdataset import key_and_field, plan_webdataset
from chunkwell.importers.formats.yolo import is_yolo, plan_yolo
from chunkwell.importers.media import SoundBytes, VideoBytes
from chunkwell.importers.pictures import IMAGE_SUFFIXES
from chunkwell.importers.plan import Plan, Settings
from chunkwell.importers.report import Remarks, pass_over
from chunkwell.schema import traits_of

_MOST_DOCUMENTS_TRIED = 20
_MEDIA_KINDS = ("videos", "audio")


class _Kind(NamedTuple):
    plan: Callable[[list[File], Settings], Plan]
    suffixes: Collection[str] | None = None
    """Of the files that `plan` is given. None: all of them."""
    takes_metadata: bool = False


KINDS = {
    "images": _Kind(plan_images, IMAGE_SUFFIXES, True),
    "frames": _Kind(plan_frames, IMAGE_SUFFIXES, True),
    "videos": _Kind(partial(plan_media, VideoBytes), VideoBytes.suffixes, True),
    "audio": _Kind(partial(plan_media, SoundBytes), SoundBytes.suffixes, True),
    "coco": _Kind(plan_coco),
    "yolo": _Kind(plan_yolo),
    "voc": _Kind(plan_voc),
    "events": _Kind(plan_events, None, True),
    "arrays": _Kind(plan_arrays, ARRAY_SUFFIXES, True),
    "nifti": _Kind(plan_nifti, NIFTI_SUFFIXES, True),
    "table": _Kind(plan_table),
    "webdataset": _Kind(plan_webdataset),
}
_FAMILIES = {
    "images": IMAGE_SUFFIXES,
    "events": EVENT_SUFFIXES,
    "arrays": ARRAY_SUFFIXES,
    "table": TABLE_SUFFIXES,
    "nifti": NIFTI_SUFFIXES,
}


def plan_files(files: list[File], kind: str | None, settings: Settings, from_tar: bool) -> Plan:
    if not files:
        raise InputError("there are no files to import; check the path, --include and --exclude")
    with Remarks():  # Files that are only looked at may not be imported.
        kind = kind or _detect(files, settings, from_tar)
    if kind not in KINDS:
        raise InputError(f"a kind is one of {', '.join(KINDS)}; found {kind!r}")
    planner, suffixes, takes_metadata = KINDS[kind]
    # In a shard, one name can be several samples. Elsewhere an archive's later member stands.
    current = files if kind == "webdataset" else list({f.path: f for f in files}.values())
    copies = set() if kind == "webdataset" else _packed_copies(current)
    pass_over(
        (f.path for f in current if f in copies), "taken for a packed copy of a file beside it"
    )
    taken = [f for f in current if (suffixes is None or f.suffix in suffixes) and f not in copies]
    if not taken:
        raise InputError(
            f"none of the {len(files):,} files is of the kind {kind!r}: {by_suffix(files)}"
        )
    plan = planner(taken, settings)
    if takes_metadata:
        plan = with_metadata(plan, list(filter(is_metadata, current)), settings)
    replaced = {*files} - {*current}
    pass_over((f.path for f in files if f in replaced), "replaced by a later member of that name")
    used = {*plan.used}
    pass_over((file.path for file in current if file not in used), f"not used by --kind {kind}")
    return plan


def _packed_copies(files: list[File]) -> set[File]:
    """Such as x.h5.gz beside x.h5, as a download is left after unpacking."""
    paths = {file.path for file in files}
    return {f for f in files if f.suffix.count(".") > 1 and os.path.splitext(f.path)[0] in paths}


def _detect(files: list[File], settings: Settings, from_tar: bool) -> str:
    labels = {one for own in label_files(files, files).values() for one in own.values()}
    suffixes = Counter(f.suffix for f in files if not is_metadata(f) and f not in labels)
    counts = Counter({kind: sum(suffixes[s] for s in own) for kind, own in _FAMILIES.items()})
    counts["table"] += not counts.total() and any(map(is_metadata, files))
    if (labels and counts["events"] > counts["images"]) or is_event_dataset(files, settings):
        return "events"
    typed = {(key_and_field(file.path)[0], file.suffix) for file in files}
    if from_tar and (2 * len({key for key, _ in typed}) <= len(typed) or not counts.total()):
        return "webdataset"
    if sum(file.path.lower().endswith(TAR_ENDINGS) for file in files) > counts["images"]:
        return "webdataset"
    if suffixes[".arrow"] and any(file.name == "state.json" for file in files):
        raise InputError("pass what datasets.load_from_disk gives for this folder to cw.ingest")
    if settings.media or settings.labels or settings.label:
        return "table"
    are_class_maps = settings.masks is not None and counts["images"]  # Or else panoptic PNGs.
    if not are_class_maps and (kind := _annotated(files, settings)):
        return kind
    counts += _media_counts(suffixes, counts, settings)
    (kind, most), (other, second) = [*counts.most_common(2), ("", 0), ("", 0)][:2]
    if not most or 2 * second > most:
        found = f"both {kind} and {other}" if most else "no kind that can be imported"
        raise InputError(
            f"the files are of {found} ({by_suffix(files)}; the first is {files[0].path}); "
            "choose with --kind or --include"
        )
    if kind == "arrays" and are_recordings(files, settings):
        return "events"
    return "frames" if kind == "images" and settings.masks is None and _are_frames(files) else kind


def _media_counts(suffixes: Counter[str], others: Counter[str], settings: Settings) -> Counter[str]:
    """Videos and sounds count only where they clearly prevail.

    The first release passed them over, and what it imported beside them is imported as it was.
    """
    counts = Counter({k: sum(suffixes[s] for s in KINDS[k].suffixes or ()) for k in _MEDIA_KINDS})
    stored = settings.around.columns.stored.values()
    if any(traits_of(kind).export == "file" for kind in stored):
        return counts
    prevail = max(counts.values()) >= 2 * max(others.values())
    return counts if prevail and not (stored and others.total()) else Counter()


def _annotated(files: list[File], settings: Settings) -> str | None:
    documents = [file for file in files if file.suffix == ".json"]
    if len(documents) <= _MOST_DOCUMENTS_TRIED:
        for file in sorted(documents, key=lambda file: file.size):
            try:
                if is_coco(load_json(file, settings.encoding)):
                    return "coco"
            except InputError:  # Photos must not go in without annotations that are broken.
                if images_in(files) and re.search(rb'"(images|annotations)"\s*:', file.read()):
                    raise
    if (stored := settings.around.columns.stored) and "boxes" not in stored:
        return None  # Its photos were imported without their boxes, as by the first release.
    return "voc" if is_voc(files) else "yolo" if is_yolo(files, settings) else None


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
