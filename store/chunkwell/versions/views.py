"""A saved view's record, parsed only as far as gc needs: the versions and file that it uses."""

from typing import Any, NamedTuple

from chunkwell.versions.manifest import rows_file
from chunkwell.versions.names import Names
from chunkwell.versions.tagging import Bookmark


class SavedView(NamedTuple):
    versions: list[Bookmark]
    file: tuple[str, str] | None
    """The id and checksum of the file that has its arrays."""
    fields: dict[str, Any]
    """The whole record."""

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> "SavedView":
        versions = list(map(Bookmark.from_json, fields["versions"]))
        return cls(versions, rows_file(fields["file"]), fields)


VIEWS = Names("views", "view", SavedView.from_json, "delete the view, and save it again")
