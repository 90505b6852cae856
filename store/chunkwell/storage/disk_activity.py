"""Whether this process is reading from a disk, or finding everything in the page cache."""

import resource

_BUSY_FOR_CALLS = 32


def _disk_reads() -> int:
    usage = resource.getrusage(resource.RUSAGE_SELF)
    return usage.ru_majflt + usage.ru_inblock


_last_reads, _busy_calls = _disk_reads(), 0


def disk_is_busy() -> bool:
    """Whether this process has read from a disk during the last few calls."""
    global _last_reads, _busy_calls
    reads = _disk_reads()
    _busy_calls = _BUSY_FOR_CALLS if reads != _last_reads else _busy_calls - 1
    _last_reads = reads
    return _busy_calls > 0
