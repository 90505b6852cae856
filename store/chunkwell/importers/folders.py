"""What a file's folders say about it: its split and its class."""

import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from functools import partial
from itertools import takewhile
from typing import Any, NamedTuple

from chunkwell.errors import InputError
from chunkwell.importers.classes import classes_of
from chunkwell.importers.files import File, natural
from chunkwell.importers.plan import Input, Plan, Row, Settings
from chunkwell.importers.report import note
from chunkwell.schema import Column, Label, Text

_SPLITS = {"train": "train", "training": "train", "test": "test", "testing": "test"}
_SPLITS |= dict.fromkeys(["val", "valid", "validation"], "val")
_OTHER_SPLITS = {"dev", "eval", "evaluation", "holdout", "extra", "unlabeled", "unlabelled"}
_SPLIT_FOLDER = re.compile(r"([a-z]+)([-_ ]?(\d{4}|set|data|images))?")
_NO_CLASS = re.compile(
    r"(jpeg)?images?|imgs?|photos?|pictures?|pics|data|files|frames|rgb"
    r"|(part|batch|shard|chunk|set|fold|session|take|day|site|run|cam|camera)[-_ ]?\d+",
    re.IGNORECASE,
)
_Parts = tuple[str, ...]


def split_named(folder: str) -> str | None:
    """ "train", "val" or "test", for a folder's name such as "Train", "valid" or "test2017"."""
    match = _SPLIT_FOLDER.fullmatch(folder.lower())
    return match and _SPLITS.get(match[1])


def split_in(name: str) -> str | None:
    """The same for a word in a file's name, as in "instances_val2017.json"."""
    splits = {_SPLITS.get(word) for word in re.findall("[a-z]+", name.lower())} - {None}
    return splits.pop() if len(splits) == 1 else None


def _parts(folder: str) -> _Parts:
    return tuple(folder.split("/")) if folder else ()


def _split_names(names: set[str], has_subfolders: bool) -> dict[str, str]:
    """The split of each, if sibling folders are splits. One "train" among others is a class."""
    named = {name: split for name in names if (split := split_named(name))}
    worded = {name: split for name in names if (split := split_in(name))}
    if worded.keys() == names and len({*worded.values()}) == len(names) > 1:
        return worded
    are_known = all(name in named or name.lower() in _OTHER_SPLITS for name in names)
    are_most = has_subfolders and len({*named.values()}) > 1 and 2 * len(named) > len(names)
    return (
        {name: named.get(name, name) for name in names} if named and (are_known or are_most) else {}
    )


def _split_level(folders: Collection[_Parts]) -> tuple[int, dict[str, str]]:
    """The depth with the most splits, and their names. Those are empty if there is none."""
    found = []
    for level in range(max(map(len, folders), default=0)):
        names = {f[level] for f in folders if len(f) > level}
        found.append((level, _split_names(names, any(len(f) > level + 1 for f in folders))))
    return max(found, key=lambda pair: len({*pair[1].values()}), default=(0, {}))


def splits_of(folders: Iterable[str]) -> dict[str, str | None]:
    """Each folder's split. It is empty if there are no splits."""
    parts = {folder: _parts(folder) for folder in {*folders}}
    level, splits = _split_level(parts.values())
    return {f: splits[p[level]] if len(p) > level else None for f, p in parts.items() if splits}


def split_above(path: str) -> str | None:
    """That of the innermost of a file's folders that is named as one."""
    return next(filter(None, map(split_named, path.split("/")[-2::-1])), None)


def split_column(splits: Iterable[str | None]) -> dict[str, Column]:
    found = {*splits}
    return {"split": Text(nullable=None in found)} if found - {None} else {}


def wrapping(folders: Iterable[str], keep: int = 0) -> int:
    """The number of folders that hold all these, apart from the last `keep` above any file."""
    parts = list(map(_parts, {*folders}))
    common = takewhile(lambda names: len({*names}) == 1, zip(*parts, strict=False))
    return max(min(len(list(common)), min(map(len, parts), default=0) - keep), 0)


def unwrapped(path: str, levels: int) -> str:
    return path.split("/", levels)[-1]


class _Classes(NamedTuple):
    by_folder: dict[str, str | None]
    names: list[str]


def _classes(folders: Collection[str], wrapped: int, settings: Settings) -> _Classes:
    parts = {folder: _parts(folder) for folder in folders}
    split, splits = _split_level(parts.values())
    levels = [n for n in range(wrapped, max(map(len, parts.values()))) if n != split or not splits]
    # Unpacking often puts a folder inside another of the same name.
    levels = [n for n in levels if not n or any(p[n] != p[n - 1] for p in parts.values() if p[n:])]
    level = _class_level(parts.values(), levels, settings)
    if level is None:
        return _Classes({}, [])
    by_folder = {folder: p[level] if len(p) > level else None for folder, p in parts.items()}
    if splits and not all(map(_NO_CLASS.fullmatch, filter(None, by_folder.values()))):
        siblings = Counter(p[:-1] for p in {p[: level + 1] for p in parts.values() if p[level:]})
        for folder, name in by_folder.items():  # As in test/images, beside train's classes.
            if name and _NO_CLASS.fullmatch(name) and siblings[parts[folder][:level]] == 1:
                by_folder[folder] = None
    # An empty class in one split must not renumber the classes after it.
    parents = {p[:level] for p in parts.values() if len(p) > level}
    empty = {p[-1] for p in map(_parts, settings.around.empty_folders) if p[:-1] in parents}
    for name in sorted(empty - {*by_folder.values()}):
        note("an empty folder is a class with no rows", name)
    return _Classes(by_folder, sorted({*filter(None, by_folder.values()), *empty}, key=natural))


def _class_level(folders: Collection[_Parts], levels: list[int], settings: Settings) -> int | None:
    names = {level: {f[level] for f in folders if len(f) > level} for level in levels}
    if settings.label_level is not None:
        if settings.label_level > len(levels):
            raise InputError(
                f"--label-level is too deep: there are {len(levels)} levels of folders"
            )
        return levels[settings.label_level - 1]
    if len(levels) == 1 and len(names[levels[0]]) > 1:
        return levels[0]
    likely = [level for level in levels if not all(map(_NO_CLASS.fullmatch, names[level]))]
    likely = [level for level in likely if len(names[level]) > 1] or likely[-1:]
    if len(likely) < 2:
        return min(likely, default=None)
    outer, inner = likely[0], likely[-1]
    stored = {*(classes_of(settings.around.columns.get("label")) or {}).values()}
    if known := [level for level in likely if names[level] & stored]:
        return max(known, key=lambda level: len(names[level] & stored))

    def shown(level: int) -> str:
        some = sorted(names[level], key=natural)
        return ", ".join([*some[:3], "..."][: len(some)])

    shallow = {f[outer] for f in folders if outer < len(f) <= likely[1]}
    pairs = {(f[outer], f[inner]) for f in folders if len(f) > inner}
    stems = {n if re.fullmatch(r"\d{1,3}", n) else re.sub(r"\d+", "", n) for n in names[inner]}
    if shallow & {name for name, _ in pairs}:  # A class holds some of its files in subfolders.
        level = outer
    elif len(pairs) == len(names[outer]) * len(names[inner]) and len(stems) > len(names[outer]):
        level = inner  # The same many classes from each of a few sources.
    else:
        choices = "; ".join(f"{levels.index(level) + 1} for {shown(level)}" for level in likely)
        raise InputError(
            f"the classes could be at several levels; say with --label-level {choices}"
        )
    note(f"the classes are taken to be {shown(level)}; --label-level chooses other folders", "")
    return level


def plan_per_path(
    what: str,
    paths: Sequence[str],
    files: Callable[[int], Iterable[File]],
    schema: Mapping[str, Column],
    make: Callable[[int], Row],
    settings: Settings,
    split_of: Callable[[str], str | None] | None = None,
    may_have_classes: bool = True,
) -> Plan:
    """A row for each path, with `path`, and `label` and `split` where its folders give them.

    `files` and `make` give the files and the other values for a path's place in `paths`.
    `split_of` is for a source with its own layout. Without `may_have_classes`, its folders are
    classes only on request.
    """
    folders = {path.rpartition("/")[0] for path in paths}
    # One class alone looks like a wrapping folder, unless the dataset has others.
    has_classes = "label" not in schema and "label" in settings.around.columns.stored
    wrapped, by_folder = wrapping(folders, keep=has_classes), splits_of(folders)
    splits = {path: by_folder.get(path.rpartition("/")[0]) for path in paths} if by_folder else {}
    if split_of:
        splits = {path: splits.get(path) or split_of(path) for path in paths}
    classes = _Classes({}, [])
    if "label" not in schema and (may_have_classes or has_classes or settings.label_level):
        classes = _classes(folders, wrapped, settings)
    ours: dict[str, Column] = {}
    if classes.names:
        ours["label"] = Label(classes.names, nullable=None in classes.by_folder.values())
    ours |= {"path": Text(), **split_column(splits.values())}
    ours = {name: kind for name, kind in ours.items() if name not in schema}

    def facts(path: str) -> dict[str, Any]:
        folder = path.rpartition("/")[0]
        found = {"label": classes.by_folder.get(folder), "split": splits.get(path)}
        return {name: found.get(name) for name in ours if name != "path"}

    def row(number: int) -> Row:
        path = {"path": unwrapped(paths[number], wrapped)} if "path" in ours else {}
        return {**facts(paths[number]), **path, **make(number)}

    def inputs() -> Iterable[Input]:
        for number, path in enumerate(paths):
            stamp = (str(facts(path)), *(file.stamp for file in files(number)))
            yield Input(path, partial(row, number), path, stamp)

    found = f"{len(paths):,} {what}"
    found += f" in {len(classes.names):,} classes" if classes.names else ""
    return Plan(
        found,
        {**schema, **ours},
        len(paths),
        inputs,
        used=[file for number in range(len(paths)) for file in files(number)],
        newer_columns=["split"],
        has_paths="path" in ours,
    )
