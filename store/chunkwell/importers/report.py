"""The report of an import, which names whatever was passed over, skipped or guessed."""

import logging
from collections import Counter
from collections.abc import Callable, Iterable
from contextvars import ContextVar

_LOGGED_LINES, _LOGGED_CHARACTERS = 20, 300
_MAX_NAMED_PER_FOLDER = 100
_log = logging.getLogger("chunkwell")


class Remarks:
    """Collects notes about a source. Repeats are merged, since a source is read several times."""

    def __init__(self) -> None:
        self.notes: dict[str, dict[str, None]] = {}
        """For each note's text, the names that it applies to, as an ordered set."""
        self.passed_over: dict[str, str] = {}
        """For each file that is not imported, the reason."""
        self.left_out_parts: dict[str, dict[str, int]] = {}
        """For each sort of dropped item, the number that was dropped from each input."""
        self.conventions: set[str] = set()
        """Those of `conventions.CHANGED` that the input's row depends on."""
        self.input = ""
        """The name of the input that is being made."""

    def update(self, other: "Remarks") -> None:
        self.passed_over.update(other.passed_over)
        for text, names in other.notes.items():
            self.notes.setdefault(text, {}).update(names)
        for what, counts in other.left_out_parts.items():
            self.left_out_parts.setdefault(what, {}).update(counts)

    @property
    def has_notes(self) -> bool:
        return bool(self.notes or self.left_out_parts or self.conventions)

    def __enter__(self) -> None:
        """Within the block, this object collects the remarks that are made on this thread."""
        self._token = _remarks.set(self)

    def __exit__(self, *_: object) -> None:
        _remarks.reset(self._token)
        del self._token  # It cannot be pickled.


_remarks: ContextVar[Remarks] = ContextVar("remarks")


def note(text: str, name: str | None = None) -> None:
    """Records that something was guessed or changed in the file or input `name`.

    The default is the current input, and "" means the source as a whole.
    """
    if remarks := _remarks.get(None):
        remarks.notes.setdefault(text, {})[remarks.input if name is None else name] = None


def follow(convention: str) -> None:
    """Records that the current input's row depends on one of `conventions.CHANGED`."""
    if remarks := _remarks.get(None):
        remarks.conventions.add(convention)


def count_left_out(what: str, count: int) -> None:
    """Records that `count` items, such as events, were dropped from the current input."""
    if remarks := _remarks.get(None):
        remarks.left_out_parts.setdefault(what, {})[remarks.input] = count


def pass_over(paths: Iterable[str], reason: str) -> None:
    """Records that files are not imported. Only the first reason given for a file is kept."""
    if remarks := _remarks.get(None):
        for path in paths:
            remarks.passed_over.setdefault(path, reason)


class Report(Remarks):
    """An import's remarks and counts. Lines go to `tell`; without it, remarks are logged."""

    def __init__(self, tell: Callable[[str], None] | None) -> None:
        super().__init__()
        self._tell = tell
        self._told: set[tuple[str, str]] = set()
        self.imported = self.imported_before = self.left_out = 0
        self.skipped: list[str] = []

    def say(self, text: str) -> None:
        if self._tell:
            self._tell(text)

    def skip(self, problem: str) -> None:
        _log.warning("skipped %s", problem)
        self.skipped.append(problem)

    def say_remarks(self, used: Iterable[str] = ()) -> None:
        """Reports the remarks that have not been reported yet. `used` are the imported paths."""
        by_reason: dict[str, list[str]] = {}
        for path, reason in self.passed_over.items():
            if self._is_new(reason, path):
                by_reason.setdefault(reason, []).append(path)
        lines = []
        used_folders = {path.rpartition("/")[0] for path in used}
        for reason, paths in by_reason.items():
            lines.append(
                f"Passed over {len(paths):,} ({reason}): {_path_list(paths, used_folders)}"
            )
        for text, every in self.notes.items():
            if names := [name for name in every if self._is_new(text, name)]:
                lines.append(f"Note: {text}" + (f": {', '.join(names)}" if any(names) else ""))
        for what, counts in self.left_out_parts.items():
            if new := {name: count for name, count in counts.items() if self._is_new(what, name)}:
                each = ", ".join(f"{name} ({count:,})" for name, count in new.items())
                lines.append(f"Dropped {sum(new.values()):,} {what}: {each}")
        for number, line in enumerate(lines):
            if self._tell:
                self._tell(line)
            elif number < _LOGGED_LINES:
                hides_later_lines = number + 1 == _LOGGED_LINES and len(lines) > _LOGGED_LINES
                is_cut = len(line) > _LOGGED_CHARACTERS or hides_later_lines
                more = " ... (pass report=print to see all)" if is_cut else ""
                _log.warning("%s%s", line[:_LOGGED_CHARACTERS], more)

    def _is_new(self, text: str, name: str) -> bool:
        is_new = (text, name) not in self._told
        self._told.add((text, name))
        return is_new

    def say_counts(self) -> None:
        counts = {
            "imported": self.imported,
            "imported before": self.imported_before,
            "left out by the function": self.left_out,
            "skipped": len(self.skipped),
        }
        parts = [f"{n:,} {what}" for what, n in counts.items() if n or what == "imported"]
        text = f"Of {sum(counts.values()):,} inputs, {', '.join(parts)}"
        if self.skipped:
            text += "\n  ".join([f"\nSkipped {len(self.skipped):,}:", *self.skipped])
        self.say(text)


def _path_list(paths: list[str], used_folders: set[str]) -> str:
    """Lists paths for a message. A large folder with no imported file is given as one count."""
    folders = Counter(path.rpartition("/")[0] for path in paths)
    shown: dict[str, None] = {}
    for path in paths:
        folder = path.rpartition("/")[0]
        is_whole = folder and folder not in used_folders and folders[folder] > _MAX_NAMED_PER_FOLDER
        shown[f"{folders[folder]:,} files in {folder}/" if is_whole else path] = None
    return ", ".join(shown)
