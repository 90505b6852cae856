"""What can be browsed: the rows that were opened, and their dataset's versions and saved views."""

from collections.abc import Callable
from typing import Any, NamedTuple

from chunkwell.browser.cache import Cache
from chunkwell.curation.saved_views import OPENED_AS, open_view
from chunkwell.display.text import shortened
from chunkwell.errors import ChunkwellError, UsageError
from chunkwell.read.tables import Snapshot
from chunkwell.read.views import View
from chunkwell.storage.secrets import public_url
from chunkwell.versions import history, log, tagging
from chunkwell.versions.branch import branch_of
from chunkwell.versions.branches import branch_names, open_branch
from chunkwell.versions.manifest import Manifest
from chunkwell.versions.tree import Trees
from chunkwell.versions.views import VIEWS

_SOURCES_KEPT, _VERSIONS_LISTED, _MESSAGE_CHARACTERS = 8, 50, 1000


class Choice(NamedTuple):
    """The branch, version, tag or view in the page's address. All None means what was opened."""

    branch: str | None = None
    version: int | None = None
    tag: str | None = None
    view: str | None = None


class Browsable(NamedTuple):
    """A version or view that can be browsed, before any filter is applied."""

    view: View
    fingerprint: str
    label: str
    is_pinned: bool = False
    """Whether it was chosen as a version, a tag or a saved view, rather than as the newest."""
    saved_as: str | None = None

    @property
    def key(self) -> tuple[str, ...]:
        return self.fingerprint, *self.view.names

    @property
    def place(self) -> dict[str, Any]:
        """The branch and version that the rows come from, and the saved view that they are."""
        first = self.view.table.snapshots[0]
        return {
            "branch": branch_of(first.storage).name,
            "version": first.manifest.version,
            "view": self.saved_as,
        }

    @property
    def origin(self) -> str | None:
        """For a view of a single version, that version's label. Otherwise None."""
        table = self.view.table
        is_of_one = len({(one.location, one.fingerprint) for one in table.snapshots}) == 1
        return _label(table.snapshots[0]) if is_of_one and not isinstance(table, Snapshot) else None


class Sources:
    def __init__(self, view: View) -> None:
        snapshots = view.table.snapshots
        names = list(dict.fromkeys(snapshot.location for snapshot in snapshots))
        self._first, self.has_history = snapshots[0], len(names) == 1
        self.name = names[0] + f" and {len(names) - 1} more" * (len(names) > 1)
        saved_as, every = OPENED_AS.get(view.table, (None, tuple(view.table.schema)))
        if isinstance(view.table, Snapshot) and saved_as is None:
            self.opened = _source_of_version(view.table)._replace(view=view)
        else:
            self.opened = _source_of_view(view, saved_as)
        self._chosen_columns = () if tuple(view.names) == every else view.names
        # Views are cached because a table keeps its chunks open, which speeds up later queries.
        self._views = Cache[View](_SOURCES_KEPT, lambda _: 1)

    def open(self, choice: Choice) -> Browsable:
        if choice == Choice():
            return self.opened
        if not self.has_history:
            raise UsageError("these rows join several datasets, so they have no one history")
        source = self._find(choice)
        offered = source.view.offered
        if names := tuple(name for name in self._chosen_columns if name in offered):
            source = source._replace(view=View(source.view.table, names))
        if source.key == self.opened.key:
            return source._replace(view=self.opened.view)
        return source._replace(view=self._views.get_or_make(source.key, lambda: source.view))

    def _find(self, choice: Choice) -> Browsable:
        storage = self._first.storage
        if choice.view is not None:
            view = open_view(storage, choice.view)
            return _source_of_view(view, choice.view)._replace(is_pinned=True)
        storage = storage if choice.branch is None else open_branch(storage, choice.branch)
        if (wanted := choice.version if choice.tag is None else choice.tag) is None:
            manifest = log.read_newest(storage)
        else:
            storage, manifest = tagging.resolve(storage, wanted)
        source = _source_of_version(Snapshot(Trees(storage), manifest))
        label = source.label if choice.tag is None else f"tag {choice.tag}"
        return source._replace(label=label, is_pinned=wanted is not None)

    def listing(self, branch: str | None) -> dict[str, Any]:
        """Returns the branches, tags and saved views, and one branch's newest versions.

        If the store cannot list one of these, that is reported under "problems".
        """
        storage, problems = self._first.storage, []
        storage = storage if branch is None else open_branch(storage, branch)

        def listed(noun: str, find: Callable[[], list[Any]]) -> list[Any]:
            try:
                return find()
            except ChunkwellError as error:
                problems.append(f"The {noun} cannot be listed: {error}")
                return []

        def versions() -> list[Any]:
            newest, _ = log.find_newest(storage)
            numbers = range(newest, log.first_version(storage) - 1, -1)[:_VERSIONS_LISTED]
            return [
                {
                    "version": number,
                    "time": found.commit_time.isoformat(),
                    "message": shortened(public_url(found.message), _MESSAGE_CHARACTERS),
                    "rows": found.rows,
                }
                for number, found in history.read_manifests(storage, numbers)
                if isinstance(found, Manifest)
            ]

        return {
            "opened": self.opened.label,
            "branch": branch_of(storage).name,
            "branches": listed("branches", lambda: branch_names(storage)),
            "tags": listed("tags", lambda: sorted(tagging.tags(storage))),
            "views": listed("saved views", lambda: VIEWS.names(storage)),
            "versions": listed("versions", versions),
            "problems": problems,
        }


def _label(snapshot: Snapshot) -> str:
    return f"{branch_of(snapshot.storage).name}, version {snapshot.manifest.version}"


def _source_of_view(view: View, saved_as: str | None) -> Browsable:
    name = "a view" if saved_as is None else f"view {saved_as}"
    source = Browsable(view, view.table.fingerprint, name, saved_as=saved_as)
    if isinstance(view.table, Snapshot):
        return source._replace(label=f"{name} of {_label(view.table)}")
    return source._replace(label=f"{name} of {source.origin or 'several versions or datasets'}")


def _source_of_version(snapshot: Snapshot) -> Browsable:
    view = View(snapshot, tuple(snapshot.schema))
    return Browsable(view, snapshot.fingerprint, _label(snapshot))
