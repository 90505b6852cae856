"""Detects the kind of a source from its files, plans its import, and reports unused files."""

import os
import re
from collections import Counter
from collections.abc import Callable, Collection
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from chunkwell.errors import InputError
from chunkwell.importers.archives import TAR_ENDINGS
from chunkwell.importers.files import File, describe_suffixes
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
from chunkwell.importers.formats.labelme import is_labelme, plan_labelme
from chunkwell.importers.formats.lerobot import is_lerobot, plan_lerobot
from chunkwell.importers.formats.media import plan_media
from chunkwell.importers.formats.metadata import is_metadata, with_metadata
from chunkwell.importers.formats.nifti import NIFTI_SUFFIXES, plan_nifti
from chunkwell.importers.formats.sidecars import sidecars_of, with_sidecars
from chunkwell.importers.formats.tables import TABLE_SUFFIXES, plan_table
from chunkwell.importers.formats.text import load_json
from chunkwell.importers.formats.voc import is_voc, plan_voc
from chunkwell.importers.formats.webdataset import key_and_field, plan_webdataset
from chunkwell.importers.formats.yolo import is_yolo, plan_yolo
from chunkwell.importers.media import SoundBytes, VideoBytes
from chunkwell.importers.pictures import IMAGE_SUFFIXES
from chunkwell.importers.plan import ImportPlan, Settings
from chunkwell.importers.report import Remarks, pass_over
from chunkwell.schema import traits_of

_MAX_JSON_FILES_TRIED, _MAX_LABELME_BYTES = 20, 64 << 20
_MEDIA_KINDS = ("videos", "audio")


class _Kind(NamedTuple):
    plan: Callable[[list[File], Settings], ImportPlan]
    suffixes: Collection[str] | None = None
    """The suffixes of the files that `plan` is given, or None to give it every file."""
    takes_metadata: bool = False
    """Whether metadata tables and JSON files among the files add columns to the rows."""


KINDS = {
    "images": _Kind(plan_images, IMAGE_SUFFIXES, True),
    "frames": _Kind(plan_frames, IMAGE_SUFFIXES, True),
    "videos": _Kind(partial(plan_media, VideoBytes), VideoBytes.suffixes, True),
    "audio": _Kind(partial(plan_media, SoundBytes), SoundBytes.suffixes, True),
    "coco": _Kind(plan_coco),
    "yolo": _Kind(plan_yolo),
    "voc": _Kind(plan_voc),
    "labelme": _Kind(plan_labelme),
    "events": _Kind(plan_events, None, True),
    "arrays": _Kind(plan_arrays, ARRAY_SUFFIXES, True),
    "nifti": _Kind(plan_nifti, NIFTI_SUFFIXES, True),
    "table": _Kind(plan_table),
    "webdataset": _Kind(plan_webdataset),
    "lerobot": _Kind(plan_lerobot),
}
# Detection counts the files of each of these kinds.
_SUFFIXES_BY_KIND = {
    "images": IMAGE_SUFFIXES,
    "events": EVENT_SUFFIXES,
    "arrays": ARRAY_SUFFIXES,
    "table": TABLE_SUFFIXES,
    "nifti": NIFTI_SUFFIXES,
}
# The files whose JSON file beside them describes them, and is no table of its own.
_DESCRIBED = {*IMAGE_SUFFIXES, *EVENT_SUFFIXES, *ARRAY_SUFFIXES, *NIFTI_SUFFIXES}
_DESCRIBED |= {*VideoBytes.suffixes, *SoundBytes.suffixes}


def plan_files(
    files: list[File], kind: str | None, settings: Settings, from_tar: bool
) -> ImportPlan:
    if not files:
        raise InputError("there are no files to import; check the path, --include and --exclude")
    with Remarks():  # Discards notes, since detection reads files that may not be imported.
        kind = kind or _detect(files, settings, from_tar)
    if kind not in KINDS:
        raise InputError(f"a kind is one of {', '.join(KINDS)}; found {kind!r}")
    planner, suffixes, takes_metadata = KINDS[kind]
    # A WebDataset shard may use one name for several samples. In any other archive, the last
    # member of a name replaces the earlier ones.
    current = files if kind == "webdataset" else list({f.path: f for f in files}.values())
    copies = set() if kind == "webdataset" else _packed_copies(current)
    pass_over(
        (f.path for f in current if f in copies), "taken for a packed copy of a file beside it"
    )
    if kind == "audio" and not any(file.suffix in SoundBytes.suffixes for file in current):
        suffixes = VideoBytes.suffixes  # It is the videos' sound that is wanted.
    taken = [f for f in current if (suffixes is None or f.suffix in suffixes) and f not in copies]
    if not taken:
        raise InputError(
            f"none of the {len(files):,} files is of the kind {kind!r}: {describe_suffixes(files)}"
        )
    plan = planner(taken, settings)
    if takes_metadata:
        plan = with_sidecars(plan, current, settings)
        plan = with_metadata(plan, list(filter(is_metadata, current)), settings)
    replaced = {*files} - {*current}
    pass_over((f.path for f in files if f in replaced), "replaced by a later member of that name")
    used = {*plan.used}
    pass_over((file.path for file in current if file not in used), f"not used by --kind {kind}")
    return plan


def _packed_copies(files: list[File]) -> set[File]:
    """Returns the compressed files whose unpacked form is beside them, like x.h5.gz beside x.h5."""
    paths = {file.path for file in files}
    packed = (file for file in files if file.suffix.count(".") > 1)
    return {file for file in packed if os.path.splitext(file.path)[0] in paths}


def _detect(files: list[File], settings: Settings, from_tar: bool) -> str:
    """Returns the key in `KINDS` that fits the files. Raises if none does, or several do."""
    if is_lerobot(files, settings):
        return "lerobot"
    event_labels = {file for found in label_files(files, files).values() for file in found.values()}
    described = sidecars_of([f for f in files if f.suffix in _DESCRIBED or f.suffix == ".json"])
    attached = {*event_labels, *described.values()}
    suffixes = Counter(f.suffix for f in files if not is_metadata(f) and f not in attached)
    counts = Counter[str]()
    for name, family in _SUFFIXES_BY_KIND.items():
        counts[name] = sum(suffixes[suffix] for suffix in family)
    if not counts.total() and any(map(is_metadata, files)):
        counts["table"] = 1  # A metadata file with nothing to describe is itself the table.
    if (event_labels and counts["events"] > counts["images"]) or is_event_dataset(files, settings):
        return "events"
    # In a WebDataset shard, files of several types share each sample's key.
    key_suffix_pairs = {(key_and_field(file.path)[0], file.suffix) for file in files}
    keys = {key for key, _ in key_suffix_pairs}
    if from_tar and (len(key_suffix_pairs) >= 2 * len(keys) or not counts.total()):
        return "webdataset"
    if sum(file.path.lower().endswith(TAR_ENDINGS) for file in files) > counts["images"]:
        return "webdataset"
    if suffixes[".arrow"] and any(file.name == "state.json" for file in files):
        raise InputError("pass what datasets.load_from_disk gives for this folder to cw.ingest")
    if settings.media or settings.labels or settings.label:
        return "table"
    # `--masks` names class maps if the source has images, and otherwise COCO's panoptic PNGs.
    are_class_maps = settings.masks is not None and counts["images"]
    if not are_class_maps and (kind := _annotation_kind(files, settings)):
        return kind
    counts += _media_counts(suffixes, counts, settings)
    # The commonest kind needs twice as many files as the next. There may be fewer than two kinds.
    (kind, most), (other, second) = [*counts.most_common(2), ("", 0), ("", 0)][:2]
    if not most or 2 * second > most:
        found = f"both {kind} and {other}" if most else "no kind that can be imported"
        raise InputError(
            f"the files are of {found} ({describe_suffixes(files)}; the first is {files[0].path}); "
            "choose with --kind or --include"
        )
    if kind == "arrays" and are_recordings(files, settings):
        return "events"
    if kind == "images" and settings.masks is None and _are_frames(files):
        return "frames"
    return kind


def _media_counts(suffixes: Counter[str], others: Counter[str], settings: Settings) -> Counter[str]:
    """Returns the numbers of video and sound files, or nothing if detection should ignore them.

    A source that was imported keeps its kind. So they count only if the dataset has such a column
    already, or if it is new and they clearly outnumber `others`.
    """
    counts = Counter[str]()
    for kind in _MEDIA_KINDS:
        counts[kind] = sum(suffixes[suffix] for suffix in KINDS[kind].suffixes or ())
    stored = settings.context.columns.stored.values()
    if any(traits_of(column).export == "file" for column in stored):
        return counts
    if stored and others.total():
        return Counter()
    return counts if max(counts.values()) >= 2 * max(others.values()) else Counter()


def _annotation_kind(files: list[File], settings: Settings) -> str | None:
    """Returns the kind of annotations of objects that the files hold, or None."""
    documents = [file for file in files if file.suffix == ".json"]
    if len(documents) <= _MAX_JSON_FILES_TRIED:
        for file in sorted(documents, key=lambda file: file.size):
            try:
                if is_coco(load_json(file, settings.encoding)):
                    return "coco"
            except InputError:
                # A broken COCO file is an error, or its photos would be imported without it.
                if images_in(files) and re.search(rb'"(images|annotations)"\s*:', file.read()):
                    raise
    stored = settings.context.columns.stored
    if stored and "boxes" not in stored and not settings.context.appends:
        return None  # The import that this one resumes took the photos without their boxes.
    for file in documents[:: max(len(documents) // 3, 1)]:
        with suppress(InputError):
            if file.size < _MAX_LABELME_BYTES and is_labelme(load_json(file, settings.encoding)):
                return "labelme"
    if is_voc(files):
        return "voc"
    return "yolo" if is_yolo(files, settings) else None


def _are_frames(files: list[File]) -> bool:
    """Whether each folder of images holds the frames of one video.

    The files must be numbered alike in every folder. They must also have "frame" in their names, or
    lie in folders of the form class/video.
    """
    folders: dict[str, list[str]] = {}
    for file in images_in(files):
        folders.setdefault(file.folder, []).append(os.path.basename(file.stem).lower())
    first_names = {names[0] for names in folders.values()}
    patterns = {re.sub(r"\d+", "#", name) for names in folders.values() for name in names}
    if len(first_names) > 1 or len(patterns) > 1 or min(map(len, folders.values())) < 2:
        return False
    # In a split/class layout the inner names repeat, as in train/cat and test/cat. In a
    # class/video layout they do not.
    inner = {folder.rpartition("/")[2] for folder in folders}
    outer = {folder.rpartition("/")[0] for folder in folders}
    return "frame" in min(patterns) or (len(outer) > 1 and len(inner) == len(folders))
