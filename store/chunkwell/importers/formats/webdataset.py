"""WebDataset: tars in which the files of one name, up to the first dot, make a sample."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import closing
from typing import Any

from chunkwell.errors import InputError
from chunkwell.importers.archives import DAMAGE, Archive, is_archive
from chunkwell.importers.files import File, is_clutter, suffix_of
from chunkwell.importers.formats.arrays import load_npy
from chunkwell.importers.formats.records import plan_records
from chunkwell.importers.formats.text import Record, parse_json
from chunkwell.importers.inference import ImageFile
from chunkwell.importers.media import media_by_suffix
from chunkwell.importers.pictures import IMAGE_SUFFIXES
from chunkwell.importers.plan import ImportPlan, Settings
from chunkwell.importers.report import note, pass_over
from chunkwell.schema import Column, Json

_KEY = "__key__"
_MANY_FIELDS, _TOO_MANY_FIELDS = 16, 1000


def key_and_field(path: str) -> tuple[str, str]:
    folder, slash, name = path.rpartition("/")
    key, _, field = name.partition(".")
    return folder + slash + key, field.lower()


def _split_at_last_dot(path: str) -> tuple[str, str]:
    suffix = suffix_of(path)
    return path[: len(path) - len(suffix)], suffix[1:]


def _name_splitter(members: list[File], shard: str) -> Callable[[str], tuple[str, str]]:
    """Returns the function that splits a member's path into its key and its field.

    It splits at the first dot, or at the last if there would be so many different fields that the
    keys must contain dots.
    """
    pairs = [key_and_field(file.path) for file in members]
    keys, fields = {key for key, _ in pairs}, {field for _, field in pairs}
    are_unshared = len(fields) > _MANY_FIELDS and len(keys) > 1 and 2 * len(fields) > len(members)
    if not (are_unshared or len(fields) > _TOO_MANY_FIELDS):
        return key_and_field
    note("keys have dots in them, so names are split at their last dot", shard.rstrip(": "))
    return _split_at_last_dot


def _decode(field: str, data: bytes, place: str) -> Any:
    """Decodes a member according to its extension. Pickles are never loaded, and stay bytes."""
    suffix = "." + field.rpartition(".")[2]
    if suffix in IMAGE_SUFFIXES:
        return ImageFile(data)
    if media := media_by_suffix(suffix):
        return media(data)
    if suffix in (".cls", ".cls2", ".class", ".index", ".id"):
        return int(data)
    if suffix in (".txt", ".text", ".json"):
        text = data.decode("utf-8-sig")
        return parse_json(text, place) if suffix == ".json" else text
    return load_npy(data) if suffix == ".npy" else data


def _grouped(members: list[File], shard: str) -> Iterator[tuple[str, dict[str, File] | InputError]]:
    """Yields each sample's key and its files by field, in the order of the samples' first files.

    A sample's files need not be adjacent. If a key has the same field twice, each run of adjacent
    files is a sample of its own, provided that the runs have a field in common.
    """
    # For each key, its runs of adjacent files: where each run starts, and its files by field.
    runs: dict[str, list[tuple[int, dict[str, File]]]] = {}
    last, split = None, _name_splitter(members, shard)
    for place, member in enumerate(members):
        key, field = split(member.path)
        if is_clutter(member.path):
            pass_over([shard + member.path], "hidden or made by the system")
        elif field in ("", _KEY):
            pass_over([shard + member.path], "it has no extension that can name a field")
        else:
            if key != last or field in runs[key][-1][1]:
                runs.setdefault(key, []).append((place, {}))
            _, run = runs[key][-1]
            run[field] = member
            last = key
    samples: list[tuple[int, str, dict[str, File] | InputError]] = []
    for key, parts in runs.items():
        joined = {field: member for _, part in parts for field, member in part.items()}
        if len(joined) == sum(len(part) for _, part in parts):
            samples.append((parts[0][0], key, joined))
        elif set(joined).intersection(*(part for _, part in parts)):
            note("a key is used by several samples, which each get a row", shard + key)
            samples += [(place, key, part) for place, part in parts]
        else:
            names = [member.name for _, part in parts for member in part.values()]
            problem = f"its files repeat, and their order does not pair them: {names!r:.200}"
            samples.append((parts[0][0], key, InputError(problem)))
    return ((key, files) for _, key, files in sorted(samples, key=lambda sample: sample[0]))


def _samples(members: list[File], shard: File, is_truncated: bool = False) -> Iterator[Record]:
    """Yields a record per sample. In a truncated shard, one that may lack files is an error."""
    prefix = f"{shard.path}: "
    samples = list(_grouped(members, prefix))
    all_fields = {field for _, files in samples if isinstance(files, dict) for field in files}
    for key, files in samples:
        fields: dict[str, Any] | InputError = {_KEY: key}
        try:
            if isinstance(files, InputError):
                raise files
            if is_truncated and (files.keys() != all_fields or len(samples) == 1):
                raise InputError("its shard is cut short, and it may lack files")
            fields = {_KEY: key} | {
                n: _decode(n, f.read(), prefix + f.path) for n, f in files.items()
            }
        except (InputError, ValueError, *DAMAGE) as error:
            fields = InputError(str(error))
        yield Record(prefix + key, fields, shard)


def _records(shard: File) -> Iterator[Record]:
    is_on_disk = shard.key.startswith("/") and shard.place_in_archive is None
    try:
        with closing(Archive(shard, copy=not is_on_disk)) as archive:
            members = archive.open()
            yield from _samples(members, shard, bool(archive.damage))
            if archive.damage:
                raise OSError(archive.damage)
    except (InputError, *DAMAGE) as error:
        yield Record(shard.path, InputError(f"it cannot be read to its end: {error}"), shard)


def _kinds(inferred: Mapping[str, Column]) -> dict[str, Column]:
    """A .json file stays JSON, even if it is a list of integers."""
    lists = {name for name, kind in inferred.items() if getattr(kind, "shape", None)}
    return {
        name: Json(nullable=kind.nullable) if name in lists and name.endswith("json") else kind
        for name, kind in inferred.items()
    }


def plan_webdataset(files: list[File], settings: Settings) -> ImportPlan:
    if shards := [file for file in files if is_archive(file)]:
        return plan_records(
            lambda: (r for s in shards for r in _records(s)), shards, files, settings, _kinds
        )
    # The files are the members of one shard. They stay in name order, as in any source, unless
    # names repeat: only the tar's own order can then group them into samples.
    repeats = len({file.path for file in files}) < len(files)
    members = sorted(files, key=lambda file: file.place_in_archive or 0) if repeats else files
    shard = File.named(settings.context.place.rstrip("/").rpartition("/")[2].partition("?")[0])
    plan = plan_records(lambda: _samples(members, shard), [shard], files, settings, _kinds)
    plan.used = files
    return plan
