"""Tells one remote location from another, so that a cache never serves one for the other.

Everything in a URL, its options and the environment counts, unless it is known to be a credential
or a tuning option, since those change while the data stays the same. A location with only a URL and
a server has the identity that release 0.1 gave it, and so keeps its cached files.
"""

import os
import re
from collections.abc import Mapping
from typing import Any

import fsspec.config

from chunkwell.storage.file_systems import FAMILIES, protocol_of
from chunkwell.storage.secrets import public_url

_CREDENTIAL = re.compile(
    r"(.*[_-])?(secret|password|passwd|token|signature|credentials?)|auth(orization)?|cookies?"
    r"|account_?key|sharedaccesssignature|(x-)?api[_-]?key",
    re.IGNORECASE,
)
# The query parameters of signed URLs on S3, GCS, CloudFront and Azure. The `_SIGNING` names are
# ignored only beside a signature, since otherwise they may select the data.
_SIGNATURE = re.compile(r"(.*-)?sig(nature)?=.*", re.IGNORECASE)
_SIGNING = re.compile(
    r"x-(amz|goog)-.*|awsaccesskeyid|googleaccessid|expires|policy|key-pair-id|sig|s[eptvr]|spr",
    re.IGNORECASE,
)
# These are credentials only as options. In a query string, `key` may well name the data.
_LOGIN = re.compile(r"key|anon|aws_access_key_id|aws_secret_access_key|client_id|tenant_id")
_TUNING = re.compile(
    r".*(timeout|concurrency|block_?size|cache_type|fill_cache)|retries|config_kwargs|(use_)?ssl"
    r"|verify|requester_pays|project|access|use_listings_cache|skip_instance_cache"
)
_ENVIRONMENT = {
    "s3": ["AWS_ENDPOINT_URL_S3", "AWS_PROFILE"],
    "gcs": ["STORAGE_EMULATOR_HOST", "GOOGLE_CLOUD_UNIVERSE_DOMAIN"],
    "azure": ["AZURE_STORAGE_ACCOUNT_NAME", "AZURE_STORAGE_CONNECTION_STRING"],
    "hf": ["HF_ENDPOINT"],
}
# Within one of AWS's partitions, a bucket's name is the same bucket in every region.
_OTHER_PARTITION = re.compile(r"cn-|us-gov-|us-iso|eu-iso|eusc-")


def identity_of(url: str, given: Mapping[str, Any]) -> str:
    """Returns a string that identifies a location. It may hold secrets: hash it, never show it."""
    options = {**(given.get("client_kwargs") or {}), **given}
    options.pop("client_kwargs", None)
    server = options.pop("endpoint_url", None) or options.pop("account_name", None)
    name = public_url(url).rstrip("/")
    facts = [*_identifying_url_parts(url), *_identifying_options(options)]
    links = url.split("::")
    for protocol in map(protocol_of, links):
        facts += _identifying_options(fsspec.config.conf.get(protocol, {}))
        variables = _ENVIRONMENT.get(FAMILIES.get(protocol, protocol), ())
        facts += _identifying_options({name: os.environ.get(name) for name in variables})
    if "://" not in links[-1] and not os.path.isabs(links[-1]):
        facts.append(os.getcwd())
    return " ".join([f"{server or os.environ.get('AWS_ENDPOINT_URL', '')} {name}", *facts])


def _identifying_url_parts(url: str) -> list[str]:
    """Returns the parts of a URL that `public_url` leaves out, apart from credentials."""
    facts = []
    for protocol, login in re.findall(r"(\w+)://([^/\s]*)@", url):
        has_password = protocol in ("http", "https", "ftp", "sftp", "ssh", "smb")
        # Other protocols name the data on both sides of the colon, as in github://org:repo@sha.
        facts.append(login.partition(":")[0] if has_password else login)
    for query in re.findall(r"\?(.*?)(?:::|$)", url):
        facts += _identifying_pairs(query.split("&"))
    return facts


def _identifying_pairs(pairs: list[str]) -> list[str]:
    """Returns the "name=value" pairs that are not credentials."""
    secret = [_CREDENTIAL, _SIGNING] if any(map(_SIGNATURE.fullmatch, pairs)) else [_CREDENTIAL]
    return [p for p in pairs if p and not any(s.fullmatch(p.partition("=")[0]) for s in secret)]


def _identifying_options(options: Mapping[Any, Any]) -> list[str]:
    """Returns "name=value" for each option that may affect which data is read."""
    facts = []
    for key, value in sorted(options.items(), key=lambda item: str(item[0])):
        name = str(key).lower()
        if value is None or any(kind.fullmatch(name) for kind in (_CREDENTIAL, _LOGIN, _TUNING)):
            continue
        if name == "region_name" and not _OTHER_PARTITION.match(str(value)):
            continue
        if name.endswith("connection_string"):
            value = _identifying_pairs(str(value).split(";"))
        elif name == "params" and isinstance(value, Mapping):
            value = _identifying_pairs([f"{part}={text}" for part, text in value.items()])
        elif isinstance(value, Mapping):
            value = _identifying_options(value)
        if value != []:
            facts.append(f"{key}={value!r}")
    return facts
