"""Folders of video files, and of sound files."""

from chunkwell.importers.files import File
from chunkwell.importers.folders import plan_per_path
from chunkwell.importers.media import MediaFile
from chunkwell.importers.plan import ImportPlan, Row, Settings
from chunkwell.util.arguments import import_extra


def plan_media(media: type[MediaFile], files: list[File], settings: Settings) -> ImportPlan:
    import_extra(media.package, media.extra)
    name, paths = media.extra, [file.path for file in files]

    def make(number: int) -> Row:
        return {name: files[number].read()}

    schema = {name: media.kind()}
    return plan_per_path(f"{name} files", paths, lambda n: [files[n]], schema, make, settings)
