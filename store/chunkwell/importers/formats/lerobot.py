"""LeRobot datasets of format 2 and 3, with a row for each episode."""

import posixpath
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from typing import Any

from chunkwell.errors import InputError
from chunkwell.importers.files import File
from chunkwell.importers.formats.lerobot_frames import Camera
from chunkwell.importers.formats.lerobot_meta import Episode, Meta, info_files, naming
from chunkwell.importers.formats.lerobot_steps import (
    StepFile,
    check_count,
    numbers_of,
    pictures_of,
    stored_dtypes,
    values_of,
)
from chunkwell.importers.plan import ImportPlan, Input, Row, Settings, stamp_of
from chunkwell.importers.report import note, pass_over
from chunkwell.importers.shared_files import SharedFiles
from chunkwell.importers.splits import split_column
from chunkwell.schema import Column, Json, Tensor, Text
from chunkwell.schema.pictures import Video
from chunkwell.util.arguments import import_extra

_COUNTS = ("frame_index", "index", "task_index")
"""Features that say no more than a step's place or its task, and are imported only by name."""
_NEEDED = ("episode_index", "frame_index", "task_index", "timestamp")
_MOST_TASKS_IN_ATTRS = 10_000


def is_lerobot(files: list[File], settings: Settings) -> bool:
    """Whether the files hold a LeRobot dataset, unless they were imported as another kind."""
    stored = settings.context.columns.stored
    return (not stored or "task" in stored or settings.context.appends) and bool(info_files(files))


def plan_lerobot(files: list[File], settings: Settings) -> ImportPlan:
    import_extra("pyarrow", "parquet")
    meta = Meta(files)
    rows, episodes = _Rows(meta, settings), meta.episodes
    stamp = stamp_of((meta.fps, meta.features, meta.tasks))

    def inputs() -> Iterator[Input]:
        for episode in episodes:
            own = (meta.files.get(path) for path in rows.paths_of(episode))
            stamps = (stamp, repr(episode), *(file and file.stamp for file in own))
            make = partial(rows.make, episode)
            yield Input(f"episode {episode.number}", make, episode.data_path, stamps)

    paths = {path for episode in episodes for path in rows.paths_of(episode)}
    # The writer leaves a file here for each picture that it has put in a video or a Parquet file.
    scratch = posixpath.join(meta.root, "images/")
    if leftovers := [f for f in files if f.path.startswith(scratch) and f.path not in paths]:
        pass_over([scratch], "LeRobot's working copies of pictures")
    used = [*meta.used, *leftovers, *(file for file in files if file.path in paths)]
    attrs = {name: meta.info.get(name) for name in ("fps", "robot_type")}
    attrs["features"] = {column: meta.features[name] for column, name in rows.features.items()}
    if len(meta.tasks) <= _MOST_TASKS_IN_ATTRS:
        attrs["tasks"] = {str(number): text for number, text in meta.tasks.items()}
    steps, version = sum(one.length for one in episodes), meta.info["codebase_version"]
    found = f"{len(episodes):,} episodes of {steps:,} steps in all, in LeRobot's format {version}"
    return ImportPlan(found, rows.schema, len(episodes), inputs, used, attrs)


class _Rows:
    """Chooses the columns, and makes each episode's row."""

    def __init__(self, meta: Meta, settings: Settings) -> None:
        self._meta, episodes = meta, meta.episodes
        self.schema: dict[str, Column] = {"episode_index": Tensor("int64", ()), "task": Text()}
        if tasks_change := any(episode.task_count > 1 for episode in episodes):
            note("tasks change within episodes: `task` is the first, and `step_tasks` has all", "")
        if tasks_change or "step_tasks" in settings.context.columns.stored:
            self.schema["step_tasks"] = Json()
        self.schema |= split_column(episode.split for episode in episodes)
        wants_extras = not settings.columns or "metadata" in settings.columns
        if wants_extras and any(episode.extras for episode in episodes):
            self.schema["metadata"] = Json()
        if unknown := {*settings.columns} - {*meta.features, *self.schema}:
            raise InputError(f"there is no feature {min(unknown)!r} among {list(meta.features)}")
        chosen = {*settings.columns} or meta.features.keys() - {*_COUNTS}
        names = [name for name in meta.features if name in chosen and name != "episode_index"]
        self.features = {f"step_{n}" if n in self.schema else n: n for n in names}
        """The feature of each column that has steps."""
        self._cameras = {name: Camera(meta, name) for name in names if name in meta.cameras}
        dtypes = self._stored_dtypes()
        if unlisted := dtypes.keys() - {*meta.features, *_NEEDED, *_COUNTS}:
            note(f"info.json does not list the columns {sorted(unlisted)}, which are left out", "")
        self._kinds = {name: self._kind(name, dtypes, settings) for name in names}
        self.schema |= {column: self._kinds[name] for column, name in self.features.items()}
        self._step_files = SharedFiles(partial(StepFile, {*names, *_NEEDED}))

    def _stored_dtypes(self) -> dict[str, str | None]:
        """Returns the dtypes of the first Parquet file that can be read."""
        for path in dict.fromkeys(episode.data_path for episode in self._meta.episodes):
            with suppress(InputError), naming(path):
                return stored_dtypes(self._meta.file(path))
        return {}

    def _kind(self, name: str, dtypes: dict[str, str | None], settings: Settings) -> Column:
        stated, shape = str(self._meta.features[name]["dtype"]), self._meta.shapes[name]
        if stated == "video":
            return self._cameras[name].column
        if stated == "image":
            return Video(settings.mode, upright=settings.upright is not False)
        is_number = stated.startswith(("bool", "int", "uint", "float"))
        if not (dtype := dtypes.get(name, stated if is_number else None)):
            return Json()
        if dtype != stated:
            note(f"{name} is {dtype} as in the Parquet files, though info.json says {stated}", "")
        return Tensor(dtype, (None,) if shape == (1,) else (None, *shape))

    def paths_of(self, episode: Episode) -> list[str]:
        return [episode.data_path, *(episode.footage[name].path for name in self._cameras)]

    def make(self, episode: Episode) -> Row:
        with naming(episode.data_path):
            steps = self._step_files.get(self._meta.file(episode.data_path)).steps_of(episode)
            values = {n: self._value(steps, n) for n in self._kinds if n not in self._cameras}
            tasks = self._tasks(steps)
            timestamps = numbers_of(steps, "timestamp").ravel()
            if "frame_index" not in values:
                check_count(steps, "frame_index")
        for name, camera in self._cameras.items():
            values[name] = camera.value(episode.footage[name], timestamps)
        row = {"episode_index": episode.number, "task": tasks[0], "step_tasks": tasks}
        row |= {"split": episode.split, "metadata": episode.extras}
        row |= {column: values[name] for column, name in self.features.items()}
        return {column: row[column] for column in self.schema}

    def _value(self, steps: Any, name: str) -> Any:
        if isinstance(kind := self._kinds[name], Tensor):
            numbers = numbers_of(steps, name)
            return (
                numbers.ravel() if self._meta.shapes[name] == numbers.shape[1:] == (1,) else numbers
            )
        return (values_of if isinstance(kind, Json) else pictures_of)(steps, name)

    def _tasks(self, steps: Any) -> list[str]:
        numbers = numbers_of(steps, "task_index").ravel().tolist()
        if unknown := {*numbers}.difference(self._meta.tasks):
            raise InputError(f"its task_index {min(unknown)} is not in the list of tasks")
        tasks = [self._meta.tasks[number] for number in numbers]
        if len({*tasks}) > 1 and "step_tasks" not in self.schema:
            note(
                "an episode that is listed with one task has several, and only the first is kept; "
                "to keep the others, name task_index in --columns"
            )
        return tasks
