"""WebDataset: tars in which neighbouring files of one name, up to the first dot, make a sample."""

import tarfile
from collections.abc import Iterable, Iterator
from itertools import groupby
from typing import Any

from chunkwell.errors import InputError
from chunkwell.importers.formats.arrays import load_npy
from chunkwell.importers.formats.images import IMAGE_SUFFIXES
from chunkwell.importers.formats.tables import plan_records
from chunkwell.importers.formats.text import Record, parse_json
from chunkwell.importers.inference import ImageFile
from chunkwell.importers.plan import Plan, Settings
from chunkwell.importers.sources import File, check_expansion, is_archive, is_clutter


def key_and_field(path: str) -> tuple[str, str]:
    folder, slash, name = path.rpartition("/")
    key, _, field = name.partition(".")
    return folder + slash + key, field.lower()


def _decode(field: str, data: bytes) -> Any:
    """Pickles stay bytes."""
    suffix = "." + field.rpartition(".")[2]
    if suffix in IMAGE_SUFFIXES:
        return ImageFile(data)
    if suffix in (".cls", ".cls2", ".class", ".index", ".id"):
        return int(data)
    if suffix in (".txt", ".text", ".json"):
        text = data.decode("utf-8-sig")
        return parse_json(text) if suffix == ".json" else text
    return load_npy(data) if suffix == ".npy" else data


def _members(shard: File) -> Iterator[tuple[str, bytes]]:
    """In one pass, so that a compressed or remote shard is never sought in."""
    with shard.open() as stream, tarfile.open(fileobj=stream, mode="r|*") as tar:
        total = 0
        for member in tar:
            check_expansion(shard, total := total + member.size)
            if member.isfile() and (content := tar.extractfile(member)):
                yield member.name.removeprefix("./"), content.read()


def _samples(members: Iterable[tuple[str, bytes]], shard: str) -> Iterator[Record]:
    useful = ((*key_and_field(path), data) for path, data in members if not is_clutter(path))
    for key, group in groupby((item for item in useful if item[1]), lambda item: item[0]):
        fields: dict[str, Any] | InputError
        try:
            fields = {"__key__": key, **{field: _decode(field, data) for _, field, data in group}}
        except (InputError, ValueError) as error:
            fields = InputError(str(error))
        yield f"{shard}{key}", fields


def plan_webdataset(files: list[File], settings: Settings) -> Plan:
    shards = [file for file in files if is_archive(file)]

    def records() -> Iterator[Record]:
        if not shards:  # The source was one tar, and these are its members.
            yield from _samples(((file.path, file.read()) for file in files), "")
        for shard in shards:
            try:
                yield from _samples(_members(shard), f"{shard.path}: ")
            except (tarfile.TarError, EOFError, OSError) as error:
                yield shard.path, InputError(f"it cannot be read to its end: {error}")

    return plan_records(records, settings, files)
