"""Whether this process is reading from a disk, or finding everything in the page cache."""

import resource

_BUSY_FOR_CALLS = 32


def _disk_reads() -> int:
    usage = resource.getrusage(resource.RUSAGE_SELF)
    return usage.ru_majflt + usage.ru_inblock


_last_reads, _busy_calls, _skipped = _disk_reads(), 0, 0


def disk_is_busy(skip: int = 0) -> bool:
    """Whether this process has read from a disk during the last few calls.

    Asking the system costs as much as a dozen small rows, so `skip` calls in a row may not ask.
    """
    global _last_reads, _busy_calls, _skipped
    if _skipped < skip and _busy_calls <= 0:
        _skipped += 1
        return False
    reads, _skipped = _disk_reads(), 0
    _last_reads, _busy_calls = reads, _BUSY_FOR_CALLS if reads != _last_reads else _busy_calls - 1
    return _busy_calls > 0
