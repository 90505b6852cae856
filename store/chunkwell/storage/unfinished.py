"""Removes the parts of uploads that were cut short. They are billed, and no listing shows them.

GCS bills nothing for an unfinished upload, so it needs none of this.
"""

from collections.abc import Callable

from chunkwell.storage.base import MissingFile, best_effort
from chunkwell.storage.client import Client, Request
from chunkwell.util.threads import uncancellable

_IN_PARTS_FROM = {"s3": 100 << 20, "azure": 64 << 20}
"""The size from which s3fs and adlfs upload a file in parts."""


def clean_up_after(client: Client, key: str, size: int, has_failed: bool) -> None:
    """Call after an upload. Even one that succeeded may have timed out before, and been retried."""
    if size < _IN_PARTS_FROM.get(client.family or "", size + 1):
        return
    with uncancellable(), best_effort():
        if client.family == "s3":
            abort_uploads(client, key, lambda found, _: found == key)
        elif has_failed:
            try:
                client.call("info", key)
            except MissingFile:  # Azure drops a blob's uncommitted blocks when it is written.
                client.call_all([Request("pipe_file", key, {}, content=(b"",))])
                client.call("rm_file", key)


def abort_uploads(client: Client, prefix: str, is_dead: Callable[[str, float], bool]) -> None:
    """Aborts S3's unfinished uploads under a prefix, if `is_dead` says so of their key and start.

    One call looks at up to a thousand.
    """
    root = client.open()[1].partition("/")[2]
    for upload in client.call("list_uploads", prefix).get("Uploads", ()):
        key = upload["Key"].removeprefix(root).lstrip("/")
        if is_dead(key, upload["Initiated"].timestamp()):
            client.call("abort_upload", key, upload=upload["UploadId"])
