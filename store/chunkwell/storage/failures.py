"""Translates the errors of fsspec's many file systems into Chunkwell's."""

from collections.abc import Iterator

from chunkwell.errors import AccessDeniedError, StorageError, UnreachableError, UsageError
from chunkwell.storage.base import MissingFile

# Network errors are recognised by these parts of their class names, as they share no base class.
_TRANSPORT = "Timeout", "Connect", "Payload", "IncompleteRead", "ServiceRe", "Streaming"


class AlreadyExists(StorageError):
    """An exclusive create found that the file exists."""


def explain(error: Exception, dataset: str, key: str, detail: str) -> Exception:
    """Returns the Chunkwell error for a library's. `detail` is its message, without secrets."""
    status, place = status_of(error), f"{dataset}/{key}".rstrip("/")
    kinds = " ".join(kind.__name__ for cause in _causes(error) for kind in type(cause).__mro__)
    if status == 412 or isinstance(error, FileExistsError):
        return AlreadyExists(f"{place} exists")
    if status == 404 or (status is None and isinstance(error, FileNotFoundError | KeyError)):
        missing = MissingFile(f"{place} was not found ({detail})")
        missing.key = key
        return missing
    if status in (401, 403) or isinstance(error, PermissionError) or "Credential" in kinds:
        return AccessDeniedError(
            f"access to {place} was denied ({detail}); check the URL, as some servers say this of "
            "a missing file, and that the credentials are current. For a public bucket, pass "
            'anon=True in storage_options, or token="anon" on GCS'
        )
    if status in (408, 409, 429) or (status or 0) >= 500 or any(n in kinds for n in _TRANSPORT):
        return UnreachableError(f"{place} cannot be reached, even after retries ({detail})")
    if isinstance(error, TypeError | ValueError) and not key:
        return UsageError(f"cannot use {place} ({detail})")
    return StorageError(f"a request for {place} failed ({detail})")


def status_of(error: Exception) -> int | None:
    """Returns the HTTP status in an error from botocore, aiohttp, httpx, gcsfs or azure."""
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
    """Yields the error and its chain of causes, up to a limit in case the chain is a cycle."""
    for _ in range(8):
        if error is not None:
            yield error
            error = error.__cause__ or error.__context__
