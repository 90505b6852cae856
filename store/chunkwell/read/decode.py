"""Step four of a read: turns a batch of samples into values."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from chunkwell_encoders.base import Array, Shape
from chunkwell_encoders.codecs.base import Codec, Form
from chunkwell_encoders.format.parts import Excerpt
from chunkwell_encoders.format.samples import Samples


def decode(
    codec: Codec, form: Form, samples: list[Any], shapes: Sequence[Shape | None]
) -> list[Any]:
    """Decodes whole samples. It empties `samples` as it goes, so a batch is not held twice."""
    decode_one, values = codec.decoder(form), []
    samples.reverse()
    for shape in shapes:
        sample = samples.pop()
        values.append(None if shape is None else decode_one(sample, shape))
    return values


def decoded_run(codec: Codec, samples: Samples) -> list[Any]:
    """Decodes many small samples together."""
    if (present := samples.present) is None:
        return codec.decode_run(samples) if len(samples) else []
    return spread(decoded_run(codec, samples.without_nones()), present)


def spread(values: list[Any], present: Array, gap: Any = None) -> list[Any]:
    """Returns `values` at the true places of a mask, and `gap` at the others."""
    found = np.full(len(present), gap, object)
    found[present] = np.fromiter(values, object, len(values))
    return list(found.tolist())


def decode_parts(codec: Codec, samples: list[Any], excerpts: Sequence[Excerpt | None]) -> list[Any]:
    return [
        excerpt and _decode_excerpt(codec, sample, excerpt)
        for sample, excerpt in zip(samples, excerpts, strict=True)
    ]


def _decode_excerpt(codec: Codec, sample: Any, excerpt: Excerpt) -> Any:
    _, shape, part = excerpt
    return codec.decode(sample, shape) if part is None else codec.decode_part(sample, shape, part)
