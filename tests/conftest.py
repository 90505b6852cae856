import itertools
import os
from collections import Counter
from contextlib import ExitStack

import pytest
from hypothesis import HealthCheck, settings

pytest.register_assert_rewrite("support", "crop_oracles")

import browsing  # noqa: E402
import clouds  # noqa: E402
import poison  # noqa: E402
import servers  # noqa: E402
from support import SCHEMA, SOAK, make_row, write  # noqa: E402

settings.register_profile(
    "quick",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=40,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("quick")
poison.install()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    """In CI a missing tool or data file is a failure. Only tests marked `may_skip` may skip."""
    report = yield
    if report.skipped and os.environ.get("CI") and not item.get_closest_marker("may_skip"):
        report.outcome, report.longrepr = "failed", f"CI must not skip this: {report.longrepr[2]}"
    return report


def pytest_terminal_summary(terminalreporter):
    counts = Counter()
    for report in terminalreporter.stats.get("passed", ()) if SOAK else ():
        counts.update(dict(report.user_properties))
    for name, count in sorted(counts.items()):
        terminalreporter.write_line(f"{name}: {count:,}")
    if not servers.find_minio():
        terminalreporter.write_line("MinIO was not found: any S3 tests ran on moto's server.")


@pytest.fixture(scope="session")
def s3_port(tmp_path_factory):
    with servers.s3_server(tmp_path_factory.mktemp("s3")) as port:
        yield port


@pytest.fixture
def bucket(s3_port):
    """An unused place in a bucket, behind a proxy that logs requests and can inject faults."""
    with servers.Proxy(s3_port) as proxy:
        yield servers.Place(proxy)


@pytest.fixture(scope="session")
def gcs_port(tmp_path_factory):
    with clouds.gcs_server(tmp_path_factory.mktemp("gcs")) as port:
        yield port


@pytest.fixture(scope="session")
def azure_port(tmp_path_factory):
    with clouds.azure_server(tmp_path_factory.mktemp("azure")) as port:
        yield port


@pytest.fixture
def gcs_bucket(gcs_port):
    with servers.Proxy(gcs_port, handler=clouds.EnforcesGenerations) as proxy:
        yield clouds.GcsPlace(proxy)


@pytest.fixture
def container(azure_port):
    with servers.Proxy(azure_port) as proxy:
        yield clouds.AzurePlace(proxy)


@pytest.fixture(params=clouds.FIXTURES)
def cloud(request):
    """What `bucket` is, on each of S3, GCS and Azure."""
    return request.getfixturevalue(request.param)


@pytest.fixture
def browse():
    """Starts a dataset's server, and gives a client of it."""
    with ExitStack() as stack:
        yield lambda ds: browsing.Client(stack.enter_context(ds.browse(open=False)))


@pytest.fixture
def new_path(tmp_path):
    """Gives another unused path at each call."""
    numbers = itertools.count()
    return lambda: tmp_path / f"dataset {next(numbers)}"


@pytest.fixture
def column(new_path):
    """Stores values in a one-column dataset, and gives that column as a new reader sees it."""
    return lambda kind, *values, **options: write(
        new_path(), {"x": kind}, [{"x": value} for value in values], **options
    )["x"]


@pytest.fixture(scope="session")
def rows():
    return [make_row(number) for number in range(60)]


@pytest.fixture(scope="session")
def mixed(tmp_path_factory, rows):
    """Every kind of column in tiny chunks. Tests must not change it."""
    return write(tmp_path_factory.mktemp("mixed") / "ds", SCHEMA, rows, chunk_size=700)
