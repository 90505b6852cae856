"""What the errors of fsspec's many file systems mean."""

from collections.abc import Iterator

from chunkwell.errors import AccessDeniedError, StorageError, UnreachableError, UsageError
from chunkwell.storage.base import MissingFile

# Parts of the names of the libraries' exception classes, which share no base.
_TRANSPORT = "Timeout", "Connect", "Payload", "IncompleteRead", "ServiceRe", "Streaming"


class Taken(StorageError):
    """An exclusive create found the file there."""


def explain(error: Exception, dataset: str, key: str, said: str) -> Exception:
    """Our error for a library's. `said` is the library's message, without its secrets."""
    status, place = status_of(error), f"{dataset}/{key}".rstrip("/")
    kinds = " ".join(kind.__name__ for cause in _causes(error) for kind in type(cause).__mro__)
    if status == 412 or isinstance(error, FileExistsError):
        return Taken(f"{place} exists")
    if status == 404 or (status is None and isinstance(error, FileNotFoundError | KeyError)):
        missing = MissingFile(f"{place} was not found ({said})")
        missing.key = key
        return missing
    if status in (401, 403) or isinstance(error, PermissionError) or "Credential" in kinds:
        return AccessDeniedError(
            f"access to {place} was denied ({said}); check the URL, as some servers say this of a "
            "missing file, and that the credentials are current. For a public bucket, pass "
            'anon=True in storage_options, or token="anon" on GCS'
        )
    if status in (408, 409, 429) or (status or 0) >= 500 or any(n in kinds for n in _TRANSPORT):
        return UnreachableError(f"{place} cannot be reached, even after retries ({said})")
    if isinstance(error, TypeError | ValueError) and not key:
        return UsageError(f"cannot use {place} ({said})")
    return StorageError(f"a request for {place} failed ({said})")


def status_of(error: Exception) -> int | None:
    """The HTTP status, wherever botocore, aiohttp, httpx, gcsfs and azure keep it."""
    for cause in _causes(error):
        response = getattr(cause, "response", None)
        if isinstance(response, dict):
            found = [response.get("ResponseMetadata", {}).get("HTTPStatusCode")]
        else:
            found = [vars(cause).get(name) for name in ("status", "status_code", "code")]
            found.append(getattr(response, "status_code", None))
        for status in found:
            if isinstance(status, int) and status >= 300:
                return status
    return None


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    for _ in range(8):
        if error is not None:
            yield error
            error = error.__cause__ or error.__context__
