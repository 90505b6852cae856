"""The `meta` folder of a LeRobot dataset: its features, its tasks, and where its episodes lie."""

import math
import posixpath
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from chunkwell.errors import InputError
from chunkwell.importers.archives import DAMAGE
from chunkwell.importers.files import File
from chunkwell.importers.formats.text import load_json, parse_json, text_lines
from chunkwell.importers.report import note
from chunkwell.util.arguments import import_extra
from chunkwell_encoders.base import Refused

_INFO = re.compile(r"(^|/)meta(_data)?/info\.json$")  # Version 1 has `meta_data`.
_VERSIONS = ("v2.0", "v2.1", "v3.0")
_PATH_FIELD = re.compile(r"\{\w+(:\d{0,2}d)?\}")
_OWN_FIELDS = re.compile(
    r"(episode_index|tasks|length|dataset_(from|to)_index)$|(data|videos|meta|stats)/|__"
)
_LFS_START, _MOST_LFS_BYTES, _MOST_INFO_BYTES = b"version https://git-lfs", 1024, 16 << 20


class Footage(NamedTuple):
    """The stretch of a video file that holds an episode, in seconds."""

    path: str
    start: float = 0.0
    end: float = math.inf


class Episode(NamedTuple):
    number: int
    length: int
    task_count: int
    data_path: str
    footage: dict[str, Footage]
    """For each camera."""
    split: str | None
    extras: dict[str, Any]
    """The fields of its record that LeRobot itself does not write."""


def info_files(files: list[File]) -> list[File]:
    """Returns the `info.json` of each LeRobot dataset among the files."""
    named = (f for f in files if _INFO.search(f.path) and 0 < f.size < _MOST_INFO_BYTES)
    return [file for file in named if b'"codebase_version"' in file.read()]


@contextmanager
def naming(path: str, *errors: type[Exception]) -> Iterator[None]:
    """Turns a failure to read a file, or one of `errors`, into an `InputError` with its path."""
    failures: tuple[type[Exception], ...] = (InputError, Refused, *DAMAGE, *errors)
    try:
        yield
    except failures as error:
        reason = f"it has no {error}" if isinstance(error, KeyError) else error
        raise InputError(f"{path}: {getattr(error, 'strerror', None) or reason}") from error


@contextmanager
def opened_parquet(file: File) -> Iterator[Any]:
    arrow, parquet = import_extra("pyarrow", "parquet"), import_extra("pyarrow.parquet", "parquet")
    try:
        with file.open() as stream:
            yield parquet.ParquetFile(stream, pre_buffer=False, page_checksum_verification=True)
    except arrow.ArrowException as error:
        raise InputError(f"it cannot be read: {error}") from error


def _describing(path: str) -> Any:
    """Like `naming`, for a file of `meta` that may lack fields or have ones of the wrong type."""
    return naming(path, LookupError, TypeError, ValueError, AttributeError, ArithmeticError)


class Meta:
    """A dataset's description. Paths are those of the source, so they include the outer folders."""

    def __init__(self, files: list[File]) -> None:
        found = info_files(files)
        if len(found) != 1:
            paths = ", ".join(file.path for file in found[:5])
            several = f"there are {len(found)} LeRobot datasets ({paths}); import one at a time"
            raise InputError(several if found else "there is no meta/info.json of LeRobot's")
        self.files = {file.path: file for file in files}
        self.used = [info_file := found[0]]
        self.root = posixpath.dirname(info_file.folder)
        self.info: dict[str, Any] = load_json(info_file, "utf-8-sig")
        with _describing(info_file.path):
            self._check_info()
            self.fps = float(self.info["fps"])
            self.features: dict[str, dict[str, Any]] = self.info["features"]
            self.cameras = [name for name, one in self.features.items() if one["dtype"] == "video"]
            self.shapes = {n: tuple(map(int, one["shape"])) for n, one in self.features.items()}
            self._splits = _split_ranges(self.info.get("splits") or {})
            self._is_packed = self.info["codebase_version"] == "v3.0"
            self._episodes_per_folder = 1 if self._is_packed else int(self.info["chunks_size"])
        self.tasks = self._read_tasks()
        self.episodes = self._read_episodes()
        if (stated := self.info.get("total_episodes", len(self.episodes))) != len(self.episodes):
            note(f"info.json counts {stated} episodes, but {len(self.episodes):,} are listed", "")

    def _check_info(self) -> None:
        if (version := self.info["codebase_version"]) not in _VERSIONS:
            raise InputError(
                f"it is of LeRobot's format {version}, and only {', '.join(_VERSIONS)} are read"
            )
        if (storage := self.info.get("storage_format")) not in (None, "lerobot"):
            raise InputError(f"its steps are stored as {storage}, and only Parquet is read")
        if not 0 < float(self.info["fps"]) < math.inf:
            raise InputError(f"its fps is {self.info['fps']}")

    def file(self, path: str) -> File:
        """Returns one of the source's files, or raises if its content is not there."""
        if (file := self.files.get(path)) is None:
            raise InputError("it is missing")
        if file.size < _MOST_LFS_BYTES and file.read().startswith(_LFS_START):
            raise InputError("it is a Git LFS pointer; fetch the file itself with `git lfs pull`")
        return file

    def _records(self, path: str, is_wanted: Callable[[str], bool] = bool) -> list[dict[str, Any]]:
        self.used.append(file := self.file(path))
        if file.suffix == ".jsonl":
            return [
                parse_json(line, path) for line in text_lines(file, "utf-8-sig") if line.strip()
            ]
        with opened_parquet(file) as table:
            names = list(filter(is_wanted, table.schema_arrow.names))
            return list(table.read(names, use_threads=False).to_pylist())

    def _read_tasks(self) -> dict[int, str]:
        name = "tasks.parquet" if self._is_packed else "tasks.jsonl"
        with _describing(path := posixpath.join(self.root, "meta", name)):
            # The text is the index of a DataFrame, which early writers left unnamed.
            records = self._records(path)
            text = "task" if all("task" in one for one in records) else "__index_level_0__"
            return {int(record["task_index"]): str(record[text]) for record in records}

    def _read_episodes(self) -> list[Episode]:
        stem = posixpath.join(self.root, "meta/episodes")
        paths = [f"{stem}.jsonl"]
        if self._is_packed:
            paths = [p for p in self.files if p.startswith(f"{stem}/") and p.endswith(".parquet")]
        episodes: dict[int, Episode] = {}
        for path in paths:
            with _describing(path):
                for record in self._records(path, lambda name: not name.startswith("stats/")):
                    if (episode := self._episode(record)).number in episodes:
                        raise InputError(f"episode {episode.number} is listed twice")
                    episodes[episode.number] = episode
        if not episodes:
            raise InputError(f"{stem} lists no episodes")
        return [episodes[number] for number in sorted(episodes)]

    def _episode(self, record: dict[str, Any]) -> Episode:
        number = int(record["episode_index"])

        def path(template: str, prefix: str, **fields: Any) -> str:
            if self._is_packed:
                fields |= {n: int(record[f"{prefix}/{n}"]) for n in ("chunk_index", "file_index")}
            else:
                fields["episode_index"] = number
                fields["episode_chunk"] = number // self._episodes_per_folder
            return self._path(template, fields)

        footage = {}
        for camera in self.cameras:
            prefix, ends = f"videos/{camera}", ("from", "to") if self._is_packed else ()
            times = [float(record[f"{prefix}/{end}_timestamp"]) for end in ends]
            footage[camera] = Footage(path("video_path", prefix, video_key=camera), *times)
        tasks = record.get("tasks")
        return Episode(
            number,
            int(record["length"]),
            len({*tasks}) if isinstance(tasks, list) else 1,
            path("data_path", "data"),
            footage,
            next((name for name, numbers in self._splits.items() if number in numbers), None),
            {name: value for name, value in record.items() if not _OWN_FIELDS.match(name)},
        )

    def _path(self, name: str, fields: dict[str, Any]) -> str:
        """Fills in one of info.json's templates, which may hold only plain fields."""
        template: Any = self.info.get(name)
        try:
            if "{" in _PATH_FIELD.sub("", template):
                raise ValueError
            path = posixpath.normpath(template.format(**fields))
        except (LookupError, TypeError, ValueError):
            raise InputError(f"info.json's {name}, {template!r}, cannot be filled in") from None
        if path.startswith(("/", "../")):
            raise InputError(f"info.json's {name} leads outside the dataset's folder, to {path}")
        return posixpath.join(self.root, path)


def _split_ranges(splits: dict[str, Any]) -> dict[str, range]:
    """Reads splits such as {"train": "0:40", "test": "40:50"}. A lone one says nothing."""
    found = {name: re.fullmatch(r"(\d+):(\d+)", str(span)) for name, span in splits.items()}
    ranges = {name: range(int(span[1]), int(span[2])) for name, span in found.items() if span}
    return ranges if len(ranges) > 1 else {}
