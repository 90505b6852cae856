"""Keeps credentials out of names, messages and pickles."""

import re
from collections.abc import Iterator, Mapping
from typing import Any
from urllib.parse import unquote

# Matches "user:password@" in a URL, but not Azure's abfss://container@account, which is no secret.
_USER_INFO = re.compile(r"(?<=://)(?:(?<!abfs://)(?<!abfss://)(?<!az://)|(?=[^/\s@]*:))[^/\s]*@")
_QUERY = re.compile(r"(?<=\S)\?[^\s'\")]*=[^\s'\")]*")
_PUBLIC_OPTIONS = ("endpoint_url", "region_name", "project", "profile", "account_name")
# A pickle keeps only the texts that are known to be harmless, since any file system may be in use.
_HARMLESS_OPTIONS = {*_PUBLIC_OPTIONS, "account_host", "addressing_style", "endpoint", "host"}
_HARMLESS_OPTIONS |= {"mode", "repo_type", "revision", "signature_version", "username", "verify"}
_HARMLESS_OPTIONS |= {"ACL", "ServerSideEncryption", "SSEKMSKeyId", "StorageClass"}
_HARMLESS_TOKENS = "anon", "browser", "cache", "cloud", "google_default"


def public_url(text: str) -> str:
    """Removes users, passwords and query strings from a URL, or from the URLs in some text."""
    return _QUERY.sub("", _USER_INFO.sub("", text))


def public_options(options: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the options that cannot be credentials."""
    public: dict[str, Any] = {}
    for name, value in options.items():
        if isinstance(value, Mapping):
            if (inner := public_options(value)) or not value:
                public[name] = inner
        elif isinstance(value, str):
            if name in _HARMLESS_OPTIONS or (name == "token" and value in _HARMLESS_TOKENS):
                public[name] = public_url(value)
        elif value is None or isinstance(value, int | float):
            public[name] = value
    return public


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
