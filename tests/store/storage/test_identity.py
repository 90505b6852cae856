import fsspec.config
import pytest

from chunkwell.storage.locate import locate

LOGIN = "AccountName={};AccountKey={};EndpointSuffix=core.windows.net"


def identity(place):
    return (locate(place) if isinstance(place, str) else locate(*place)).identity


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("abfss://a@acct.dfs.core.windows.net/ds", "abfss://b@acct.dfs.core.windows.net/ds"),
        ("https://host/ds?set=a", "https://host/ds?set=b"),
        ("https://host/ds?key=a", "https://host/ds?key=b"),
        ("https://host/ds?st=a", "https://host/ds?st=b"),
        ("https://host/ds?policy=a&token=1", "https://host/ds?policy=b&token=1"),
        ("https://ann:pw@host/ds", "https://bob:pw@host/ds"),
        ("github://org:a@main/ds", "github://org:b@main/ds"),
        ("zip://::https://host/get?file=a", "zip://::https://host/get?file=b"),
        *[
            ((url, {key: first}), (url, {key: second}))
            for url, key, first, second in [
                ("az://c/ds", "connection_string", LOGIN.format("a", 1), LOGIN.format("b", 1)),
                ("az://c/ds", "account_host", "a.example", "b.example"),
                ("s3://b/ds", "profile", "home", "work"),
                ("s3://b/ds", "client_kwargs", {"endpoint_url": "a"}, {"endpoint_url": "b"}),
                ("s3://b/ds", "client_kwargs", {"region_name": "cn-north-1"}, {}),
                ("zip://::s3://b/a.zip", "s3", {"endpoint_url": "a"}, {"endpoint_url": "b"}),
                ("https://host/ds", "headers", {"X-Tenant": "a"}, {"X-Tenant": "b"}),
                ("https://host/ds", "params", {"key": "a"}, {"key": "b"}),
                ("hf://datasets/a/b", "endpoint", "https://a", "https://b"),
                ("sftp:///data/ds", "host", "a", "b"),
            ]
        ],
    ],
    ids=str,
)
def test_whatever_picks_the_data_counts(one, other):
    assert identity(one) != identity(other)


@pytest.mark.parametrize(
    ("url", "variable"),
    [
        ("s3://b/ds", "AWS_ENDPOINT_URL"),
        ("s3://b/ds", "AWS_ENDPOINT_URL_S3"),
        ("s3://b/ds", "AWS_PROFILE"),
        ("gs://b/ds", "STORAGE_EMULATOR_HOST"),
        ("az://c/ds", "AZURE_STORAGE_ACCOUNT_NAME"),
        ("az://c/ds", "AZURE_STORAGE_CONNECTION_STRING"),
        ("hf://datasets/a/b", "HF_ENDPOINT"),
    ],
)
def test_so_does_the_environment(monkeypatch, url, variable):
    before = identity(url)
    monkeypatch.setenv(variable, "elsewhere")
    assert identity(url) != before


def test_so_do_fsspecs_configuration_and_the_folder_of_a_relative_path(monkeypatch, tmp_path):
    before = identity("s3://b/ds"), identity("zip://ds::a.zip")
    monkeypatch.setitem(fsspec.config.conf, "s3", {"endpoint_url": "elsewhere"})
    monkeypatch.chdir(tmp_path)
    assert identity("s3://b/ds") != before[0] and identity("zip://ds::a.zip") != before[1]


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("https://ann:old@host/ds?token=1&set=a", "https://ann:new@host/ds/?token=2&set=a"),
        ("https://host/ds?sv=1&se=1&sig=1", "https://host/ds?sv=1&se=2&sig=2"),
        tuple(f"https://host/ds?X-Amz-Date={n}&X-Amz-Signature={n}" for n in (1, 2)),
        tuple(f"https://host/ds?Policy={n}&Signature={n}&Key-Pair-Id={n}" for n in (1, 2)),
        tuple(
            ("https://host/ds", {"headers": {"X-API-Key": key}, "ssl": object()}) for key in "12"
        ),
        (("gs://b/ds", {"token": {"private_key": "1"}}), "gs://b/ds"),
        (("https://host/ds", {"headers": {"Authorization": "Bearer 1"}}), "https://host/ds"),
        tuple(("az://c/ds", {"connection_string": LOGIN.format("a", key)}) for key in (1, 2)),
    ],
)
def test_renewed_credentials_keep_the_cache(one, other):
    assert identity(one) == identity(other)


def test_an_ordinary_bucket_keeps_what_the_first_release_cached():
    options = {"key": "k", "secret": "s", "request_timeout": 5, "config_kwargs": {"a": 1}}
    options["client_kwargs"] = {"endpoint_url": "http://server", "region_name": "eu-west-1"}
    assert identity(("s3://bucket/ds/", options)) == "http://server s3://bucket/ds"
    assert identity(("s3://bucket/ds", {"anon": True})) == " s3://bucket/ds"
