"""Infers each file's class from the folders that it is in, and plans a row for each file."""

import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from functools import partial
from itertools import takewhile
from typing import Any, NamedTuple

from chunkwell.errors import InputError
from chunkwell.importers.classes import classes_of
from chunkwell.importers.files import File, natural_key
from chunkwell.importers.plan import ImportPlan, Input, Row, Settings
from chunkwell.importers.report import note
from chunkwell.importers.splits import (
    FolderParts,
    folder_parts,
    split_column,
    split_level,
    splits_of,
)
from chunkwell.schema import Column, Label, Text

# Generic folder names, which are unlikely to be classes.
_GENERIC_NAME = re.compile(
    r"(jpeg)?images?|imgs?|photos?|pictures?|pics|data|files|frames|rgb"
    r"|(part|batch|shard|chunk|set|fold|session|take|day|site|run|cam|camera)[-_ ]?\d+",
    re.IGNORECASE,
)


def shared_depth(folders: Iterable[str], keep: int = 0) -> int:
    """Returns how many leading levels all `folders` share, leaving each at least `keep` levels."""
    parts = list(map(folder_parts, {*folders}))
    shared = list(takewhile(lambda names: len({*names}) == 1, zip(*parts, strict=False)))
    least_depth = min(map(len, parts), default=0)
    return max(min(len(shared), least_depth - keep), 0)


def strip_folders(path: str, levels: int) -> str:
    """Returns `path` without its first `levels` folders."""
    return path.split("/", levels)[-1]


class _Classes(NamedTuple):
    by_folder: dict[str, str | None]
    names: list[str]


def _classes(folders: Collection[str], wrapped: int, settings: Settings) -> _Classes:
    """Finds each folder's class, ignoring the first `wrapped` levels and the level of splits."""
    parts = {folder: folder_parts(folder) for folder in folders}
    level_of_splits, splits = split_level(parts.values())

    def repeats_parent(level: int) -> bool:
        """Unpacking an archive often puts a folder inside another of the same name."""
        return level > 0 and all(p[level] == p[level - 1] for p in parts.values() if len(p) > level)

    levels = [
        level
        for level in range(wrapped, max(map(len, parts.values())))
        if not (splits and level == level_of_splits) and not repeats_parent(level)
    ]
    level = _class_level(parts.values(), levels, settings)
    if level is None:
        return _Classes({}, [])
    by_folder = {folder: p[level] if len(p) > level else None for folder, p in parts.items()}
    if splits and not all(map(_GENERIC_NAME.fullmatch, filter(None, by_folder.values()))):
        # A lone generic folder holds unlabelled files, like test/images beside train/cat.
        class_folders = {p[: level + 1] for p in parts.values() if len(p) > level}
        child_counts = Counter(p[:-1] for p in class_folders)
        for folder, name in by_folder.items():
            if name and _GENERIC_NAME.fullmatch(name) and child_counts[parts[folder][:level]] == 1:
                by_folder[folder] = None
    # An empty class in one split must not renumber the classes after it.
    parents = {p[:level] for p in parts.values() if len(p) > level}
    empty = {p[-1] for p in map(folder_parts, settings.context.empty_folders) if p[:-1] in parents}
    for name in sorted(empty - {*by_folder.values()}):
        note("an empty folder is a class with no rows", name)
    return _Classes(by_folder, sorted({*filter(None, by_folder.values()), *empty}, key=natural_key))


def _class_level(
    folders: Collection[FolderParts], levels: list[int], settings: Settings
) -> int | None:
    """Returns the one of `levels` whose folder names are the classes, or None if none is.

    Raises `InputError` if that is ambiguous.
    """
    names = {level: {f[level] for f in folders if len(f) > level} for level in levels}
    if settings.label_level is not None:
        if settings.label_level > len(levels):
            raise InputError(
                f"--label-level is too deep: there are {len(levels)} levels of folders"
            )
        return levels[settings.label_level - 1]
    if len(levels) == 1 and len(names[levels[0]]) > 1:
        return levels[0]
    likely = [level for level in levels if not all(map(_GENERIC_NAME.fullmatch, names[level]))]
    likely = [level for level in likely if len(names[level]) > 1] or likely[-1:]
    if len(likely) < 2:
        return min(likely, default=None)
    outer, inner = likely[0], likely[-1]
    stored = {*(classes_of(settings.context.columns.get("label")) or {}).values()}
    if known := [level for level in likely if names[level] & stored]:
        return max(known, key=lambda level: len(names[level] & stored))

    def shown(level: int) -> str:
        some = sorted(names[level], key=natural_key)
        return ", ".join(some if len(some) <= 3 else [*some[:3], "..."])

    with_own_files = {f[outer] for f in folders if outer < len(f) <= likely[1]}
    # Only an outer class can hold some of its files directly, and others in subfolders.
    if with_own_files.isdisjoint(f[outer] for f in folders if len(f) > inner):
        choices = "; ".join(f"{levels.index(level) + 1} for {shown(level)}" for level in likely)
        raise InputError(
            f"the classes could be at several levels; say with --label-level {choices}"
        )
    note(f"the classes are taken to be {shown(outer)}; --label-level chooses other folders", "")
    return outer


def plan_per_path(
    what: str,
    paths: Sequence[str],
    files: Callable[[int], Iterable[File]],
    schema: Mapping[str, Column],
    make: Callable[[int], Row],
    settings: Settings,
    split_of: Callable[[str], str | None] | None = None,
    may_have_classes: bool = True,
) -> ImportPlan:
    """Plans a row for each path, adding `path`, and `label` and `split` if the folders give them.

    `files` and `make` take an index into `paths`, and return that row's files and its other values.
    `split_of` gives the split of a path whose folders do not. If `may_have_classes` is false,
    folders are classes only with `--label-level`, or if the dataset has a `label` column.
    """
    folders = {path.rpartition("/")[0] for path in paths}
    # A source with one class looks like a mere enclosing folder. If the dataset already has
    # classes, that folder is kept as a class.
    has_classes = "label" not in schema and "label" in settings.context.columns.stored
    wrapped, by_folder = shared_depth(folders, keep=has_classes), splits_of(folders)
    splits = {path: by_folder.get(path.rpartition("/")[0]) for path in paths} if by_folder else {}
    if split_of:
        splits = {path: splits.get(path) or split_of(path) for path in paths}
    classes = _Classes({}, [])
    if "label" not in schema and (may_have_classes or has_classes or settings.label_level):
        classes = _classes(folders, wrapped, settings)
    added_columns: dict[str, Column] = {}
    if classes.names:
        added_columns["label"] = Label(classes.names, nullable=None in classes.by_folder.values())
    added_columns |= {"path": Text(), **split_column(splits.values())}
    added_columns = {name: kind for name, kind in added_columns.items() if name not in schema}

    def label_and_split(path: str) -> dict[str, Any]:
        folder = path.rpartition("/")[0]
        found = {"label": classes.by_folder.get(folder), "split": splits.get(path)}
        return {name: found.get(name) for name in added_columns if name != "path"}

    def row(number: int) -> Row:
        path = {"path": strip_folders(paths[number], wrapped)} if "path" in added_columns else {}
        return {**label_and_split(paths[number]), **path, **make(number)}

    def inputs() -> Iterable[Input]:
        for number, path in enumerate(paths):
            stamp = (str(label_and_split(path)), *(file.stamp for file in files(number)))
            yield Input(path, partial(row, number), path, stamp)

    found = f"{len(paths):,} {what}"
    found += f" in {len(classes.names):,} classes" if classes.names else ""
    return ImportPlan(
        found,
        {**schema, **added_columns},
        len(paths),
        inputs,
        used=[file for number in range(len(paths)) for file in files(number)],
        newer_columns=["split"],
        has_paths="path" in added_columns,
    )
