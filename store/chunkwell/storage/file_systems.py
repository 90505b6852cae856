"""Makes fsspec file systems, with the settings that each kind needs to be safe and quick."""

import base64
import os
import re
from collections.abc import Mapping
from typing import Any, NamedTuple
from urllib.parse import parse_qsl, unquote, urlsplit

import fsspec

from chunkwell.storage.progress import Link, event_loop
from chunkwell_encoders.forks import delaying_forks

IN_FLIGHT = 64
FAMILIES = {"s3": "s3", "s3a": "s3", "gs": "gcs", "gcs": "gcs", "http": "http", "https": "http"}
"""The family of each protocol, which is also the name of the extra that installs it."""
FAMILIES |= dict.fromkeys(["az", "abfs", "abfss"], "azure")
_ENVIRONMENT_PREFIXES = "AWS_", "AZURE_", "GOOGLE_", "STORAGE_EMULATOR_"


class Connection(NamedTuple):
    file_system: Any
    link: Link


# Connections by process id and settings. They are never dropped: one takes a tenth of a second to
# make, and it logs errors if it is garbage-collected on its own event loop's thread.
_connections: dict[tuple[int, str], Connection] = {}


def protocol_of(url: str) -> str:
    return url.partition("://")[0].lower()


def connect(url: str, given: Mapping[str, Any]) -> tuple[Connection, str]:
    """Returns this process's connection for a URL, and the URL's path in its file system."""
    family = FAMILIES.get(protocol_of(url))
    settings = sorted(
        item for item in os.environ.items() if item[0].startswith(_ENVIRONMENT_PREFIXES)
    )
    # The key has the process id: a forked child cannot use its parent's connection, and hangs if it
    # garbage-collects one.
    key = os.getpid(), repr((url.split("/")[:3], url.partition("?")[2], given, settings))
    # A cached listing hides other writers' commits, and a cached instance survives a fork.
    options = {**given, "use_listings_cache": False, "skip_instance_cache": True}
    if family == "http":
        url = _without_credentials(url, options)
    if key in _connections:
        return _connections[key], _connections[key].file_system._strip_protocol(url).rstrip("/")
    with delaying_forks:  # The protocol's packages are imported here.
        if family is not None:
            options = {"loop": event_loop(), **options, **_without_own_retries(family, options)}
        if re.search(r"(^|::)gc?s://", url):
            from chunkwell.storage import gcs

            url, options = gcs.without_grpc(url, options)
        file_system, root = fsspec.core.url_to_fs(url, **options)
        _tune(family, file_system, given)
    is_on_our_loop = getattr(file_system, "loop", 0) is options.get("loop")
    connection = Connection(file_system, Link(is_on_our_loop))
    if file_system.async_impl and "::" not in url:
        connection = _connections.setdefault(key, connection)
    return connection, root.rstrip("/")


def _without_own_retries(family: str, given: Mapping[str, Any]) -> dict[str, Any]:
    """Returns options that turn off a library's timeouts and retries, unless the user set them."""
    if family == "s3":
        config = {"max_pool_connections": IN_FLIGHT, "retries": {"total_max_attempts": 1}}
        config |= {"signature_version": "s3v4", "connect_timeout": None, "read_timeout": None}
        # With a higher `max_concurrency`, s3fs sends a HEAD before each whole-file read.
        return {
            "max_concurrency": 1,
            **given,
            "config_kwargs": config | given.get("config_kwargs", {}),
        }
    if family == "azure":
        return {}
    import aiohttp

    session: dict[str, Any] = {"timeout": aiohttp.ClientTimeout(None)}
    if family == "http":
        return {"client_kwargs": session | (given.get("client_kwargs") or {})}
    from chunkwell.storage import gcs

    session |= {"raise_for_status": gcs.raise_with_status, **(given.get("session_kwargs") or {})}
    return {"requests_timeout": session["timeout"], **given, "session_kwargs": session}


def _tune(family: str | None, file_system: Any, given: Mapping[str, Any]) -> None:
    """Turns off the retries that no option controls, and adds our own calls for S3."""
    if family == "s3":
        from chunkwell.storage import presigned

        file_system.retries = 1
        _add_upload_calls(file_system)
        if presigned.supports(given):
            file_system.read_range = presigned.PresignedReads(file_system).read
    elif family == "azure" and hasattr(file_system, "service_client"):
        # Azure's own first retry comes only after 15 s.
        file_system.service_client._config.retry_policy.total_retries = 0


def _add_upload_calls(file_system: Any) -> None:
    """Gives an s3fs file system the two calls that `unfinished.abort_uploads` makes."""

    async def list_uploads(path: str) -> Any:
        bucket, _, prefix = path.partition("/")
        return await file_system._call_s3("list_multipart_uploads", Bucket=bucket, Prefix=prefix)

    async def abort_upload(path: str, upload: str) -> None:
        bucket, _, key = path.partition("/")
        place = {"Bucket": bucket, "Key": key}
        await file_system._call_s3("abort_multipart_upload", **place, UploadId=upload)

    vars(file_system).update(_list_uploads=list_uploads, _abort_upload=abort_upload)


def _without_credentials(url: str, options: dict[str, Any]) -> str:
    """Moves an HTTP URL's login and query string into `options`, and returns the rest.

    fsspec logs URLs, and file keys are appended to them.
    """
    parts = urlsplit(url)
    if parts.query:
        options["params"] = parse_qsl(parts.query, keep_blank_values=True)
    if parts.username is not None:
        login = base64.b64encode(unquote(f"{parts.username}:{parts.password or ''}").encode())
        options["headers"] = {
            "Authorization": f"Basic {login.decode()}",
            **options.get("headers", {}),
        }
    return parts._replace(netloc=parts.netloc.rpartition("@")[2], query="").geturl()
