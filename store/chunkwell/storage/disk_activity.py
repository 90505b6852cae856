"""Whether this process is reading from a disk, or finding everything in the page cache."""

import resource

_BUSY_FOR_CALLS = 32


def _disk_reads() -> int:
    usage = resource.getrusage(resource.RUSAGE_SELF)
    return usage.ru_majflt + usage.ru_inblock


_last_reads, _busy_calls, _skipped = _disk_reads(), 0, 0


def disk_is_busy(skip: int = 0) -> bool:
    """Whether this process has read from a disk during the last few calls.

    The system call costs as much as reading a dozen small rows. So while the disk is idle, up to
    `skip` calls in a row return False without making it.
    """
    global _last_reads, _busy_calls, _skipped
    if _skipped < skip and _busy_calls <= 0:
        _skipped += 1
        return False
    reads, _skipped = _disk_reads(), 0
    _busy_calls = _BUSY_FOR_CALLS if reads != _last_reads else _busy_calls - 1
    _last_reads = reads
    return _busy_calls > 0
