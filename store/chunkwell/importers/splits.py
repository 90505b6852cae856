"""Infers a file's split, such as train or test, from its folders or its name."""

import re
from collections.abc import Collection, Iterable

from chunkwell.schema import Column, Text

_SPLITS = {"train": "train", "training": "train", "test": "test", "testing": "test"}
_SPLITS |= dict.fromkeys(["val", "valid", "validation"], "val")
_OTHER_SPLITS = {"dev", "eval", "evaluation", "holdout", "extra", "unlabeled", "unlabelled"}
_SPLIT_FOLDER = re.compile(r"([a-z]+)([-_ ]?(\d{4}|set|data|images))?")
FolderParts = tuple[str, ...]


def split_of_folder(folder: str) -> str | None:
    """Returns "train", "val" or "test" for a folder such as "Train", "valid" or "test2017"."""
    match = _SPLIT_FOLDER.fullmatch(folder.lower())
    return match and _SPLITS.get(match[1])


def split_of_name(name: str) -> str | None:
    """Returns the split that a word in `name` gives, as in "instances_val2017.json".

    Returns None if the name mentions no split, or several.
    """
    splits = {_SPLITS.get(word) for word in re.findall("[a-z]+", name.lower())} - {None}
    return splits.pop() if len(splits) == 1 else None


def folder_parts(folder: str) -> FolderParts:
    return tuple(folder.split("/")) if folder else ()


def _split_names(names: set[str], has_subfolders: bool) -> dict[str, str]:
    """Returns the split of each of these sibling folders, or nothing if they are not splits.

    A lone "train" among other names, such as "car" and "bus", is a class.
    """
    mentioned = {name: split for name in names if (split := split_of_name(name))}
    if len(names) > 1 and len({*mentioned.values()}) == len(names):  # Each has a different split.
        return mentioned
    named = {name: split for name in names if (split := split_of_folder(name))}
    are_all_splits = all(name in named or name.lower() in _OTHER_SPLITS for name in names)
    are_most_splits = has_subfolders and len({*named.values()}) > 1 and 2 * len(named) > len(names)
    if named and (are_all_splits or are_most_splits):
        return {name: named.get(name, name) for name in names}
    return {}


def split_level(folders: Collection[FolderParts]) -> tuple[int, dict[str, str]]:
    """Returns the depth with the most splits, and the split of each folder name at that depth.

    The dict is empty if there are no splits.
    """
    found = []
    for level in range(max(map(len, folders), default=0)):
        names = {f[level] for f in folders if len(f) > level}
        has_subfolders = any(len(f) > level + 1 for f in folders)
        found.append((level, _split_names(names, has_subfolders)))
    return max(found, key=lambda pair: len({*pair[1].values()}), default=(0, {}))


def splits_of(folders: Iterable[str]) -> dict[str, str | None]:
    """Returns each folder's split, or an empty dict if there are no splits."""
    parts = {folder: folder_parts(folder) for folder in {*folders}}
    level, splits = split_level(parts.values())
    if not splits:
        return {}
    return {folder: splits[p[level]] if len(p) > level else None for folder, p in parts.items()}


def split_of_path(path: str) -> str | None:
    """Returns the split of the innermost folder in `path` that is named after a split."""
    innermost_first = reversed(path.split("/")[:-1])
    return next(filter(None, map(split_of_folder, innermost_first)), None)


def split_column(splits: Iterable[str | None]) -> dict[str, Column]:
    """Returns the schema of the `split` column, which is empty if no row has a split."""
    found = {*splits}
    return {"split": Text(nullable=None in found)} if found - {None} else {}
