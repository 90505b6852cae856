"""The types of the keywords that `Dataset.stream` and `Loader` pass on to `Stream`."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, Literal, TypedDict

from chunkwell.stream.clips import Clip
from chunkwell.stream.collation import Names
from chunkwell.stream.crop_base import Crop
from chunkwell.stream.order import Sampler
from chunkwell.stream.resampling import Resample
from chunkwell.stream.transform import Transform

Shuffle = bool | Literal["full", "window"] | None


class LoaderOptions(TypedDict, total=False):
    """The options of `Dataset.stream` that `Loader` does not take by position."""

    follow: bool
    sampler: Sampler | Iterable[int] | None
    columns: Names | None
    decode: Mapping[str, Literal["pil", "bytes"] | Resample] | None
    clips: Mapping[str, int | Clip] | None
    crop: Crop | Mapping[str, Crop] | None
    ragged: Names
    pad: Names | Mapping[str, Any]
    time_first: Names
    uneven: Literal["pad", "drop", "exact"] | None
    rank: int | None
    world_size: int | None
    on_error: Literal["raise", "skip"]
    threads: int | None
    prefetch_bytes: int | str | None
    window_bytes: int | str
    timeout: float | None


class StreamOptions(LoaderOptions, total=False):
    """The options of `Dataset.stream`, which describes them."""

    seed: int
    transform: Transform | None
    collate_fn: Callable[..., Any] | None
    drop_last: bool
