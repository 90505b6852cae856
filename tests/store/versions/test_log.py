import json

import pytest

import chunkwell as cw
from chunkwell.versions.manifest import seal, unseal
from support import flip, numbered


@pytest.fixture
def path(new_path):
    with numbered(path := new_path(), 0).writer(commit_every=1) as writer:
        writer.extend({"id": range(11)})
    return path


@pytest.mark.parametrize("hint", [None, b"", b"99", seal({"version": 2})])
def test_the_newest_version_is_found_whatever_the_hint(path, hint):
    (path / "latest").unlink()
    if hint is not None:
        (path / "latest").write_bytes(hint)
    assert cw.open(path)[:]["id"].tolist() == list(range(11))


@pytest.mark.parametrize(
    "harm",
    [
        lambda file: file.write_bytes(file.read_bytes()[:200]),
        lambda file: file.write_bytes(b""),
        lambda file: file.write_bytes(file.with_name("3.json").read_bytes()),
        lambda file: flip(file, -30),
        lambda file: file.unlink(),
    ],
)
def test_a_damaged_newest_manifest_is_reported_and_the_last_good_one_opens(path, harm):
    harm(path / "versions/11.json")
    with pytest.raises(cw.CorruptionError, match=r"versions/11\.json.*version=10"):
        cw.open(path)
    assert cw.open(path, version=10)[:]["id"].tolist() == list(range(10))


def test_what_does_not_exist_is_not_found(path, tmp_path):
    for arguments in (tmp_path / "nothing",), (tmp_path,), (path / "latest",), (path, 12):
        with pytest.raises(cw.DatasetNotFoundError):
            cw.open(*arguments)


def test_manifests_are_strict_json(new_path):
    cw.create(path := new_path(), {"x": cw.Text()}, attrs={"mean": float("nan")})
    fields = json.loads((path / "versions/0.json").read_bytes(), parse_constant=pytest.fail)
    assert "NaN" in fields["attrs"]


@pytest.mark.parametrize(
    ("change", "error", "cause"),
    [
        (lambda m: m.update(format=2), cw.FormatVersionError, "upgrade"),
        (lambda m: m.update(features=["teleport"]), cw.FormatVersionError, "teleport.*upgrade"),
        (lambda m: m["columns"][0]["type"].update(kind="Mesh"), cw.FormatVersionError, "upgrade"),
        (lambda m: m["columns"][0]["type"].update(dtype="O"), cw.FormatVersionError, "upgrade"),
        (
            lambda m: m["columns"][0]["type"].update(unit="m"),
            cw.FormatVersionError,
            "unit.*upgrade",
        ),
        (lambda m: m.update(rows="11"), cw.CorruptionError, "row count"),
        (
            lambda m: m["columns"].append(
                {**m["columns"][0], "name": "b", "id": "b", "chunks": []}
            ),
            cw.CorruptionError,
            "disagree on the row count",
        ),
    ],
)
def test_a_manifest_that_we_cannot_honour_is_refused(path, change, error, cause):
    rewrite_newest(path, change)
    with pytest.raises(error, match=cause):
        cw.open(path)


def rewrite_newest(path, change):
    file = path / "versions/11.json"
    fields = unseal(file.read_bytes())
    del fields["checksum"]
    change(fields)
    file.write_bytes(seal(fields))


@pytest.mark.parametrize(
    "change",
    [
        lambda m: m.update(writer_features=["statistics"]),
        lambda m: m["columns"][0]["type"].update(compression="brotli"),
    ],
)
def test_what_a_later_release_wrote_is_never_changed(path, change):
    rewrite_newest(path, change)
    older, before = cw.open(path, 10), {file: file.read_bytes() for file in path.glob("*/*")}
    for attempt in (
        lambda: older.restore(3),
        lambda: older.gc(grace=0),
        lambda: older.writer().commit("a message"),
        lambda: cw.open(path).writer(),
        lambda: cw.copy(path, path.with_name("copy")),
    ):
        with pytest.raises(cw.FormatVersionError, match="upgrade"):
            attempt()
    assert {file: file.read_bytes() for file in path.glob("*/*")} == before


def test_a_feature_for_writers_does_not_stop_readers(path):
    rewrite_newest(path, lambda m: m.update(writer_features=["statistics"], statistics={}))
    assert cw.open(path)[:]["id"].tolist() == list(range(11))
