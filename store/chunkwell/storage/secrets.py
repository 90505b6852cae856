"""Keeps credentials out of names and messages."""

import re
from collections.abc import Iterator, Mapping
from typing import Any
from urllib.parse import unquote

# Matches "user:password@" in a URL, but not Azure's abfss://container@account, which is no secret.
_USER_INFO = re.compile(r"(?<=://)(?:(?<!abfs://)(?<!abfss://)(?<!az://)|(?=[^/\s@]*:))[^/\s]*@")
_QUERY = re.compile(r"(?<=\S)\?[^\s'\")]*=[^\s'\")]*")
_PUBLIC_OPTIONS = ("endpoint_url", "region_name", "project", "profile", "account_name")


def public_url(text: str) -> str:
    """Removes users, passwords and query strings from a URL, or from the URLs in some text."""
    return _QUERY.sub("", _USER_INFO.sub("", text))


def scrub(text: str, url: str, options: Mapping[str, Any]) -> str:
    """Masks, in `text`, the URL's login and every option value that may be a secret."""
    in_url = [part for found in _USER_INFO.findall(url) for part in found[:-1].split(":")]
    for secret in sorted({*_strings(options), *in_url, *map(unquote, in_url)}, key=len)[::-1]:
        if len(secret) >= 4:
            text = text.replace(secret, "***")
    return public_url(text)


def _strings(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, Mapping):
        for name, item in value.items():
            if name not in _PUBLIC_OPTIONS:
                yield from _strings(item)
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _strings(item)
