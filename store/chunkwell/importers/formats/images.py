"""Folders of images, and of frames."""

from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from itertools import groupby

from chunkwell.errors import InputError
from chunkwell.importers.plan import Plan, Row, Settings, plan_per_path
from chunkwell.importers.sources import File, natural, unwrapped
from chunkwell.schema import Column, Image, Mask, Video

IMAGE_SUFFIXES = {".jpg", ".jpeg", ".png", ".tif", ".tiff", ".webp", ".bmp", ".gif", ".mpo"}
IMAGE_SUFFIXES |= {".ppm", ".pgm", ".pbm", ".jfif"}


class Finder:
    """Finds files by the names that tables and annotations give them."""

    def __init__(self, files: Iterable[File], any_suffix: bool = False) -> None:
        self._any_suffix = any_suffix
        self._by_name: dict[str, list[File]] = {}
        for file in files:
            self._by_name.setdefault(self._parts(file.path)[-1].lower(), []).append(file)
        # Masks that all lie in one folder need not mirror their images' folders.
        folders = {file.folder for alike in self._by_name.values() for file in alike}
        self._any_folder = any_suffix and len(folders) == 1

    def _parts(self, path: str) -> list[str]:
        path = path.strip().replace("\\", "/")
        return (path.rpartition(".")[0] or path if self._any_suffix else path).split("/")

    def find(self, name: str, what: str = "file") -> File:
        """The file whose path ends most like this name."""
        wanted = self._parts(name)

        def likeness(file: File) -> tuple[int, int, bool]:
            parts = self._parts(file.path)
            pairs = list(zip(parts[::-1], wanted[::-1], strict=False))
            same = next((n for n, (a, b) in enumerate(pairs) if a.lower() != b.lower()), len(pairs))
            return same, same == len(parts), parts[-1] == wanted[-1]

        found = sorted(self._by_name.get(wanted[-1].lower(), ()), key=likeness, reverse=True)
        if not found:
            raise InputError(f"no {what} is named {name!r}")
        if len(found) > 1 and likeness(found[0]) == likeness(found[1]):
            raise InputError(f"{name!r} could be the {what} {found[0].path} or {found[1].path}")
        same, _, _ = likeness(found[0])
        if same == 1 and len(wanted) > 1 and found[0].folder and not self._any_folder:
            raise InputError(f"no {what} is named {name!r}; {found[0].path} is in another folder")
        return found[0]


def images_in(files: Iterable[File]) -> list[File]:
    return [file for file in files if file.suffix in IMAGE_SUFFIXES]


def plan_images(files: list[File], settings: Settings) -> Plan:
    # Masks are drawn on pixels as stored, so EXIF rotation would turn photos away from theirs.
    schema: dict[str, Column] = {"image": Image(settings.mode, upright=settings.masks is None)}
    masks = None
    if settings.masks is not None:
        listed = settings.sources.files(settings.masks)
        listed = [file for file in listed if file.suffix in (".png", ".tif", ".tiff")]
        theirs = {file.key for file in listed}
        files = [file for file in files if file.key not in theirs]
        masks = Finder(listed, any_suffix=True)
        # Byte 24 of a PNG is its depth.
        shallow = all(file.suffix == ".png" and file.read(25)[24:] != b"\x10" for file in listed)
        schema["mask"] = Mask("uint8" if shallow else "int32")
        if not files:
            raise InputError("every image is among the masks; keep those in a folder of their own")
    files = unwrapped(files)

    users: Counter[File] = Counter()
    for file in files if masks else ():
        with suppress(InputError):
            users.update([masks.find(file.path)] if masks else [])

    def make(number: int) -> Row:
        row = {"image": files[number].read()}
        if masks is None:
            return row
        mask = masks.find(files[number].path, "mask")
        if users[mask] > 1:
            raise InputError(f"the mask {mask.path} matches {users[mask]} images")
        return {**row, "mask": mask.read()}

    return plan_per_path("images", [file.path for file in files], schema, make)


def plan_frames(files: list[File], settings: Settings) -> Plan:
    ordered = sorted(unwrapped(files, keep=1), key=lambda file: natural(file.folder))
    videos = {folder: list(frames) for folder, frames in groupby(ordered, lambda file: file.folder)}
    paths = list(videos)

    def make(number: int) -> Row:
        return {"video": [frame.read() for frame in videos[paths[number]]]}

    return plan_per_path("videos", paths, {"video": Video(settings.mode)}, make)
