"""Google Cloud Storage over plain HTTP.

What gcsfs registers for gs:// uses gRPC, which hangs or crashes in a forked worker.
"""

import re
from typing import Any

import aiohttp
import fsspec
from gcsfs.core import GCSFileSystem

_ALIAS = "gshttp"


class _OverHttp(GCSFileSystem):  # type: ignore[misc]
    protocol = "gs", "gcs", _ALIAS


fsspec.register_implementation(_ALIAS, _OverHttp, clobber=True)


def without_grpc(url: str, options: dict[str, Any]) -> tuple[str, dict[str, Any]]:
    """The same place, also inside a chain such as zip://::gs://bucket/data.zip."""
    if not fsspec.get_filesystem_class("gs").__module__.startswith("gcsfs."):
        return url, options  # The user has registered another.
    renamed = {_ALIAS if key in ("gs", "gcs") else key: value for key, value in options.items()}
    return re.sub(r"(^|::)gc?s://", rf"\1{_ALIAS}://", url), renamed


class Refusal(Exception):
    def __init__(self, status: int, text: str) -> None:
        super().__init__(f"HTTP {status} {text}")
        self.status = status


async def raise_with_status(response: aiohttp.ClientResponse) -> None:
    """Gets in before gcsfs, which drops the status of some replies and retries others itself."""
    if response.status in (403, 408, 429) or response.status >= 500:
        raise Refusal(response.status, (await response.text(errors="replace"))[:300])
