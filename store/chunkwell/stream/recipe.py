"""Checks the options that shape a stream's batches, and compiles them into stages."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from chunkwell.errors import UsageError
from chunkwell.read.tables import Table
from chunkwell.schema import Column, known_columns, traits_of
from chunkwell.stream.clips import Clip
from chunkwell.stream.collation import Collator
from chunkwell.stream.crop_base import FLIPPED, KEPT, Crop, added_columns
from chunkwell.stream.resampling import Resample
from chunkwell.stream.stages.built_in import AugmentColumns, TransformColumn
from chunkwell.stream.stages.collate import Collate, NoteDepths
from chunkwell.stream.stages.draw import Draw
from chunkwell.stream.stages.move import Move
from chunkwell.stream.stages.portion import TOP, Stage, path_of
from chunkwell.stream.stages.read import Read
from chunkwell.stream.stages.user import TransformRows
from chunkwell.stream.transform import Call, Transform, calls_of, split_calls
from chunkwell.util.arguments import import_extra
from chunkwell_encoders.codecs.base import Form
from chunkwell_encoders.forks import imported

if TYPE_CHECKING:
    from chunkwell.stream.cropper import Cropper

_LARGE_ROW_BYTES = 64 << 10
# The stored bytes of a portion. Each costs about 300 µs under the GIL, so they are as large as
# stays in the processor's cache. Events get fewer, since they are binned once all are decoded.
_PORTION_BYTES, _PORTION_BYTES_OF_EVENTS = 16 << 20, 4 << 20
_PART_BYTES = 1 << 20  # What a row's clips and patches count for, however large their samples are.
_BYTES_TOGETHER, _ROWS_TOGETHER = 4 << 20, 256
_WHOLE = Clip(1 << 60, start=0)


class Recipe:
    """How a stream's batches are made. The arguments are the options of `Dataset.stream`.

    Attributes:
        stages: what runs on each portion of a batch, in order. They begin with `draw` and `read`.
        collate: makes the batch from its portions.
        clips: the `clips=`, and one for all of each window that is resampled.
        measured: the columns whose shapes the crops are drawn from.
        follows_schema: whether a batch holds just the columns, as the schema gives them.
        is_heavy: whether the stages spend most of their time without the GIL.
        portion_rows: the most rows that a portion should have.
        rows_together: how many rows of successive batches may be read at once.
        transforms: whether there is a transform, which may change the size of a batch.
        runs_user_code: whether there is a `collate_fn`, or a transform that is not built in.
    """

    def __init__(
        self,
        table: Table,
        names: Sequence[str],
        transform: Transform | None,
        decode: Mapping[str, str | Resample],
        clips: Mapping[str, int | Clip],
        crop: Crop | Mapping[str, Crop] | None,
        collator: Collator,
        collate_fn: Callable[..., Any] | None,
        skips_errors: bool,
    ) -> None:
        self.table, self.names = table, names
        self._schema = schema = {name: table.schema[name] for name in names}
        self._forms, resamples = _decoding(decode, schema)
        self._clipped = {n: _clip(n, clips[n], schema[n]) for n in known_columns(clips, schema)}
        self.clips = dict.fromkeys(resamples if table.has_windows else (), _WHOLE) | self._clipped
        if both := self._forms.keys() & self._clipped.keys():
            raise UsageError(f"column {min(both)!r} cannot be in both decode= and clips=")
        self._rates = _rate_columns(schema, self._forms, resamples)
        crops = _crops_by_view(crop, names)
        in_views = _cropping().columns_by_view(crops, table, names) if crops else {}
        self._views = {n: [view for view in crops if n in in_views[view]] or [TOP] for n in names}
        calls = [*calls_of(transform, table, schema, {} if TOP in crops else in_views)]
        early, late = split_calls(calls)
        self._is_rebuilt = bool(collate_fn) or any(call.takes_rows for call in late)
        self._changed = {(call.view, call.name) for call in calls}
        unstacked = collator.ragged | collator.pad.keys()
        self._croppers: dict[str, Cropper] = {
            view: _cropping().Cropper(
                one,
                table,
                names,
                forms=self._forms,
                clipped=self._clipped,
                unchanged=[
                    name
                    for name in names
                    if self._stays(view, name) and not unstacked & {name, path_of(view, name)}
                ],
                is_strict=not skips_errors,
            )
            for view, one in crops.items()
        }
        self.measured = [name for one in self._croppers.values() for name in one.placer.measured]
        self.draw = Draw(table, names, self._croppers, self.clips, resamples)
        cropped = {name for own in in_views.values() for name in own}
        joined = self._joined_events(early, cropped)
        finished = [n for n in names if all(self._stays(view, n) for view in self._views[n])]
        self.read = Read(
            schema,
            self._croppers,
            self._views,
            self._forms,
            resamples,
            self._rates,
            joined,
            finished,
            table.has_windows,
        )
        self.stages: list[Stage] = [self.draw, self.read]
        seen_by_user = {name for call in late for name in call.columns}
        if pictures := [
            (self._views[name][0], name)
            for name, kind in schema.items()
            if _has_any_depth(kind)
            and not (self._is_rebuilt or name in seen_by_user or name in self._forms)
        ]:
            self.stages.append(NoteDepths(pictures))
        self.stages += [Move(self._croppers)] * bool(crops)
        self.stages += self._transforms(early, late, bool(collate_fn))
        self.collate = Collate(self._fitted(collator, bool(late)), collate_fn)

        self.transforms, self.runs_user_code = bool(calls), bool(late or collate_fn)
        self.follows_schema = not (calls or crops or self.clips or collate_fn)
        is_slow = bool(crops) or any(
            traits_of(kind).codec.slow and self._forms.get(name) != "raw"
            for name, kind in schema.items()
        )
        in_part = {n for n in cropped if traits_of(schema[n]).tile_kind} | self._clipped.keys()
        row_bytes = table.row_bytes([name for name in names if name not in in_part])
        row_bytes += min(table.row_bytes(in_part), _PART_BYTES) if in_part else 0
        self.is_heavy = is_slow or bool(joined) or row_bytes > _LARGE_ROW_BYTES
        has_events = any(traits_of(kind).sensor_size for kind in schema.values())
        portion_bytes = _PORTION_BYTES_OF_EVENTS if has_events and not is_slow else _PORTION_BYTES
        self.portion_rows = max(int(portion_bytes / max(row_bytes, 1)), 1)
        # Assembling and padding have a high cost for each call, however few the rows.
        gains = bool(collator.pad or table.assembled.keys() & {*names})
        is_light = self.follows_schema and not (self.is_heavy or skips_errors)
        self.rows_together = _rows_together(schema, row_bytes) if gains and is_light else 0

    def _stays(self, view: str, name: str) -> bool:
        """Whether a column reaches collation as it was read and cropped."""
        return not self._is_rebuilt and (view, name) not in self._changed

    def _joined_events(self, early: Sequence[Call], cropped: Collection[str]) -> list[str]:
        """Returns the columns of events whose first transform takes many recordings as one."""
        first = {name: call for call in reversed(early) for name in call.columns}
        return [
            name
            for name, call in first.items()
            if getattr(call.function, "_takes_joined_events", False)
            and traits_of(self._schema[name]).sensor_size
            and not (name in cropped or name in self._forms)
        ]

    def _transforms(self, early: list[Call], late: list[Call], keeps_rows: bool) -> list[Stage]:
        stages: list[Stage] = []
        for at, call in enumerate(early, 1):
            is_changed_later = any(call.name in one.columns for one in early[at:] + late)
            is_last = not (is_changed_later or self._is_rebuilt)
            stages.append(TransformColumn(call, is_last) if call.name else AugmentColumns(call))
        if late or keeps_rows:
            traits = {name: traits_of(kind) for name, kind in self._schema.items()}
            scalars = {name for name in traits if not traits[name].codec.gives_arrays}
            scalars |= {*self._rates.values(), *[FLIPPED] * bool(self._croppers)}
            replaced = {call.name for call in early}
            lists = [
                (view, name)
                for name, kind in self._schema.items()
                for view in self._views[name]
                if kind.nullable or (traits[name].export == "json" and name not in replaced)
            ]
            stages.append(TransformRows(late, scalars, lists, keeps_rows))
        return stages

    def _fitted(self, collator: Collator, has_functions: bool) -> Collator:
        """Adds what the schema and the crops say about which columns stay lists."""
        schema, listed, nullable, known = self._schema, set[str](), set[str](), list[str]()
        assembled = self.table.assembled
        for name, kind in schema.items():
            for view in self._views[name]:
                cropper, path = self._croppers.get(view), path_of(view, name)
                is_even = name in assembled and assembled[name].shape is not None
                is_list = not (traits_of(kind).stacks or is_even) or name in self._forms
                is_list &= name not in self._clipped and not (cropper and name in cropper.stacked)
                is_list |= bool(cropper and name in cropper.instances)
                is_stacked = {name, path} & {*collator.pad, *collator.time_first}
                listed |= (
                    {path} if is_list and self._stays(view, name) and not is_stacked else set()
                )
                nullable |= {path, self._rates.get(name, path)} if kind.nullable else set()
                known += name, path, self._rates.get(name, name)
        pad = dict(collator.pad)
        for view, cropper in self._croppers.items():
            known += [n for one in cropper.added for n in (one, path_of(view, one))]
            if instances := cropper.instances:
                # Like a nullable column, it is a list unless a transform takes it out of the row.
                nullable.add(kept := path_of(view, KEPT))
                is_padded = all(pad.keys() & {name, path_of(view, name)} for name in instances)
                is_named = {KEPT, kept} & {*collator.ragged, *pad}
                if is_padded and not (has_functions or is_named):
                    pad[kept] = -1
        if not has_functions:
            collator.check_names({*known} - {TOP})
        return replace(
            collator,
            ragged=collator.ragged | listed,
            pad=pad,
            json=frozenset(n for n, kind in schema.items() if traits_of(kind).export == "json"),
            nullable=frozenset(nullable),
            rates=self._rates,
        )


def _rows_together(schema: Mapping[str, Column], stored_bytes: float) -> int:
    """Returns 0 if a compressed array of any size could make the rows far larger than is stored."""
    codecs = [(traits_of(kind).codec, kind.compression) for kind in schema.values()]
    if any(packed and one.gives_arrays and not one.plain_size for one, packed in codecs):
        return 0
    row_bytes = stored_bytes + sum(codec.plain_size or 0 for codec, _ in codecs)
    return min(int(_BYTES_TOGETHER / max(row_bytes, 1)), _ROWS_TOGETHER)


def _cropping() -> Any:
    return imported("chunkwell.stream.cropper")


def _crops_by_view(crop: Any, names: Sequence[str]) -> dict[str, Crop]:
    """Returns the crops by the names of their views. A single crop's view is `TOP`."""
    is_named = isinstance(crop, Mapping)
    crops = dict(crop) if is_named else {} if crop is None else {TOP: crop}
    for view, one in crops.items():
        if not isinstance(one, Crop):
            found = f"{one!r:.80}" + f" under {view!r}" * is_named
            raise UsageError(
                f"crop= takes one such as cw.crops.Center(224), or a dict of them; found {found}"
            )
        if is_named and not (isinstance(view, str) and view and "/" not in view):
            raise UsageError(f'the name of a crop is text with no "/", found {view!r}')
        for name in names:
            if view and name.partition("/")[0] == view:
                raise UsageError(f"a crop is named {view!r}, but so is the column {name!r}")
            if name in added_columns(one):
                raise UsageError(f"a crop adds {name!r}, but there is a column of that name")
    return crops


def _decoding(
    decode: Mapping[str, str | Resample], schema: Mapping[str, Column]
) -> tuple[dict[str, Form], dict[str, Resample]]:
    forms: dict[str, Form] = {}
    resamples = {}
    if not isinstance(decode, Mapping):
        raise UsageError(f"decode= is a dict by column, as in {{'name': {decode!r:.80}}}")
    for name in known_columns(decode, schema):
        traits = traits_of(schema[name])
        has_pictures = traits.export == "frames" or traits.spatial in ("image", "video")
        if isinstance(given := decode[name], Resample) and _is_sound(schema[name]):
            import_extra("soxr", "audio")
            resamples[name] = given
        elif given == "bytes" or (given == "pil" and has_pictures):
            forms[name] = "raw" if given == "bytes" else "pil"
        else:
            raise UsageError(
                'decode= takes "bytes", "pil" for images and video, or a cw.Resample for sound; '
                f"found {given!r} for column {name!r}, which is {schema[name]!r}"
            )
    return forms, resamples


def _has_any_depth(kind: Column) -> bool:
    return traits_of(kind).spatial == "image" and getattr(kind, "mode", "") is None


def _is_sound(kind: Column) -> bool:
    return traits_of(kind).export == "file" and traits_of(kind).spatial is None


def _rate_columns(
    schema: Mapping[str, Column], forms: Collection[str], resamples: Collection[str]
) -> dict[str, str]:
    """Returns the name of each decoded sound's rate, unless a stored column has that name."""
    rates = {n: f"{n}_rate" for n, kind in schema.items() if _is_sound(kind) and n not in forms}
    for name in resamples:
        if rates[name] in schema:
            raise UsageError(
                f"Resample would make column {rates[name]!r} untrue; leave that out of the "
                "stream's columns=, and the batch gets the new rate under its name"
            )
    return {name: rate for name, rate in rates.items() if rate not in schema}


def _clip(name: str, clip: int | Clip, kind: Column) -> Clip:
    codec = traits_of(kind).codec
    if not codec.gives_arrays or codec.fixed_shape == ():
        raise UsageError(f"column {name!r} is {kind!r}, which has no axis to clip")
    return clip if isinstance(clip, Clip) else Clip(clip)
