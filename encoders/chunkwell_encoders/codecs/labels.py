"""Any number of class labels in each row, stored as a tensor of their ids."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from chunkwell_encoders.base import Refused, Shape
from chunkwell_encoders.codecs.base import Codec
from chunkwell_encoders.codecs.label import unknown_name
from chunkwell_encoders.codecs.tensor import TensorCodec
from chunkwell_encoders.format.samples import Samples


class LabelsCodec(TensorCodec):
    def __init__(self, names: Sequence[str] | Mapping[int, str], dtype: str) -> None:
        super().__init__(dtype, (None,))
        self._is_list = not isinstance(names, Mapping)
        self.classes = dict(names if isinstance(names, Mapping) else enumerate(names))
        self._ids = {name: number for number, name in self.classes.items()}
        self._next_id = max(self.classes, default=-1) + 1
        limits = np.iinfo(dtype)
        if beyond := [number for number in self.classes if not limits.min <= number <= limits.max]:
            raise Refused(f"class id {beyond[0]} does not fit {dtype}")

    @property
    def names(self) -> Sequence[str] | Mapping[int, str]:
        """The names in the form that they were given: a list, or a mapping from ids."""
        return list(self.classes.values()) if self._is_list else self.classes

    def add(self, names: list[str]) -> None:
        """Gives each unknown name the next id. Only for a writer's own copy of the codec."""
        new = [name for name in names if name not in self._ids]
        if self._next_id + len(new) - 1 > np.iinfo(self.dtype).max:
            raise Refused(f"{self.dtype} has no room for {len(new)} more class ids")
        for number, name in enumerate(new, self._next_id):
            self.classes[number], self._ids[name] = name, number
        self._next_id += len(new)

    def encode(self, value: Any) -> tuple[bytes, Shape]:
        if isinstance(value, str):
            raise Refused(f"expected a list of classes, found {value!r:.60}; pass [{value!r:.60}]")
        is_text = getattr(getattr(value, "dtype", None), "kind", "") in ("U", "O", "T")
        if isinstance(value, list | tuple) or (is_text and value.ndim == 1):
            value = [self._id_of(item) if isinstance(item, str) else item for item in value]
        data, shape = super().encode(value)
        if unknown := {*np.frombuffer(data, self.dtype).tolist()}.difference(self.classes):
            raise Refused(
                f"class id {min(unknown)} is not one of the {len(self._ids)} with a name; "
                "for ids of another numbering, declare other Labels or a plain Tensor"
            )
        return data, shape

    def _id_of(self, name: str) -> int:
        if name not in self._ids:
            raise unknown_name(name, list(self._ids))
        return self._ids[name]

    def convert(self, source: Codec, data: bytes, shape: Shape) -> tuple[bytes, Shape]:
        value = source.decode(data, shape)
        if isinstance(source, LabelsCodec):
            value = [source.classes.get(number, number) for number in value.tolist()]
        return self.encode(value)

    def convert_run(self, source: Codec, samples: Samples) -> Samples | None:
        if isinstance(source, LabelsCodec):
            own, places = np.unique(samples.elements(source.dtype), return_inverse=True)
            data, _ = self.convert(source, own.tobytes(), own.shape)
            return samples.with_elements(np.frombuffer(data, self.dtype)[places], source.item_size)
        if (converted := super().convert_run(source, samples)) is not None:
            self.encode(np.unique(converted.elements(self.dtype)))
        return converted
