import http.client

import pytest

import chunkwell as cw
from media_files import heard, sound, video
from support import chunk_files, flip, write

SCHEMA = {"video": cw.VideoFile(nullable=True), "sound": cw.Audio()}


def get(client, path, **headers):
    return client.fetch(f"/{client.token}/file/{client.select()}/{path}", **headers)


def test_files_come_byte_for_byte_in_any_range(tmp_path, browse):
    row = {"video": video("VP8"), "sound": sound("floats")}
    client = browse(write(tmp_path / "ds", SCHEMA, [row, row | {"video": None}]))
    for column, file in enumerate(row.values()):
        assert get(client, f"0/{column}").body == file
        for asked, taken in (
            ("5-9", slice(5, 10)),
            ("100-", slice(100, None)),
            ("-7", slice(-7, None)),
        ):
            reply, span = (
                get(client, f"0/{column}", Range=f"bytes={asked}"),
                range(len(file))[taken],
            )
            assert (reply.status, reply.body) == (206, file[taken])
            assert reply.headers["Content-Range"] == f"bytes {span[0]}-{span[-1]}/{len(file)}"
        for asked in f"bytes={len(file)}-", "pages=1":
            assert get(client, f"0/{column}", Range=asked).status == 416
    assert get(client, "0/0").headers["Content-Type"] == "video/webm"
    assert get(client, "1/0").status == get(client, "0/0?decoded").status == 400


def test_a_range_fetches_little_more_than_itself(bucket, browse):
    bucket.write({"sound": cw.Audio()}, [{"sound": (file := sound("floats"))}])
    client = browse(bucket.open())
    with bucket.requests() as made:
        assert get(client, "0/0", Range="bytes=900000-909999").body == file[900_000:910_000]
    assert sum(request.size for request in made) < len(file) / 10


def test_a_window_of_a_sound_plays_as_its_own_samples(tmp_path, browse):
    windows = write(tmp_path / "ds", {"sound": cw.Audio()}, [{"sound": sound("FLAC")}]).windows(
        "sound", "1s"
    )
    client = browse(windows)
    assert not client.call("row", selection=client.select(), row=2)["columns"][0]["is_file"]
    assert get(client, "2/0").status == 400
    assert (heard(get(client, "2/0?decoded").body) == heard(sound("FLAC"))[88_200:132_300]).all()


def test_damage_cuts_the_file_short_and_gives_no_wrong_byte(tmp_path, browse):
    ds = write(tmp_path / "ds", {"sound": cw.Audio()}, [{"sound": (file := sound("floats"))}])
    flip(chunk_files(ds, "sound")[0], 1_500_000)
    client = browse(cw.open(tmp_path / "ds"))
    with pytest.raises(http.client.IncompleteRead) as cut:
        get(client, "0/0")
    assert file.startswith(cut.value.partial)
    reply = get(client, "0/0", Range="bytes=1400000-")
    assert reply.status == 500 and b"row 0" in reply.body
