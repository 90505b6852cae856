"""Pairs each image or volume with the file of its class map, by name."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from chunkwell.errors import InputError
from chunkwell.importers import tiff
from chunkwell.importers.files import File
from chunkwell.importers.finder import Finder
from chunkwell.importers.folders import shared_depth, strip_folders
from chunkwell.importers.plan import Settings
from chunkwell.importers.report import pass_over
from chunkwell_encoders.base import Shape


def listed_masks(settings: Settings, suffixes: Collection[str]) -> dict[str, File]:
    listed = settings.context.sources.files(settings.masks)
    return {file.path: file for file in listed if file.suffix in suffixes}


def check_mask_size(picture: Shape, mask: Shape) -> None:
    """Raises unless the mask has the picture's axes in order, apart from any such as channels."""
    sides = iter(picture)
    if not all(side in sides for side in mask):
        raise InputError(f"its mask has shape {mask}, which does not fit its own, {picture}")


class Masks:
    """The `listed` masks, each matched by name with an image or volume among `files`."""

    def __init__(self, files: Sequence[File], listed: Mapping[str, File]) -> None:
        """`listed` has each mask under the name to match it by."""
        self._by_name, self.listed = listed, list(listed.values())
        listed_keys = {file.key for file in self.listed}
        self.owners = [file for file in files if file.key not in listed_keys]
        """`files` without the masks, which may lie among them."""
        if not self.owners:
            raise InputError("every image is among the masks; keep those in a folder of their own")
        self._finder = Finder(map(File.named, listed), any_suffix=True)
        self._wrapped = shared_depth(file.folder for file in self.owners)
        self._matches = Counter(mask for file in self.owners for mask in self.of(file))
        self.keys = listed_keys & {mask.key for mask in self._matches}
        self.used = [file for file in files if file.key in self.keys]
        """Those of `files` that are masks."""
        pass_over((f.path for f in self.listed if f not in self._matches), "a mask with no image")

    def _name_for(self, file: File) -> str:
        """Returns the name of a file's mask. nnU-Net adds _0000, a channel, to the file's own."""
        name = strip_folders(file.path, self._wrapped)
        if file.stem.endswith("_0000") and not self._finder.get(name):
            return name[: -len(f"_0000{file.suffix}")] + file.suffix
        return name

    def of(self, file: File) -> list[File]:
        """Returns the mask of `file` in a list, which is empty if there is none."""
        mask = self._finder.get(self._name_for(file))
        return [self._by_name[mask.path]] if mask else []

    def find(self, file: File) -> File:
        """Returns the mask of `file`. Raises `InputError` if it has none, or shares it."""
        mask = self._by_name[self._finder.find(self._name_for(file), "mask").path]
        if self._matches[mask] > 1:
            raise InputError(f"the mask {mask.path} matches {self._matches[mask]} images")
        return mask


class ClassMaps(Masks):
    """Masks that are PNG or TIFF files with a class id in each pixel."""

    def __init__(self, files: Sequence[File], settings: Settings) -> None:
        super().__init__(files, listed_masks(settings, (".png", *tiff.TIFF_SUFFIXES)))
        # Byte 24 of a PNG is its bit depth.
        fit_a_byte = all(f.suffix == ".png" and f.read(25)[24:] != b"\x10" for f in self.listed)
        self.dtype = "uint8" if fit_a_byte else "int32"

    def read(self, file: File) -> Any:
        mask = self.find(file)
        is_plain = mask.suffix == ".png" or tiff.is_one_picture(mask, None)
        return mask.read() if is_plain else tiff.whole(mask.read())
