import pickle

import numpy as np
import pytest

import chunkwell as cw
from support import assert_same, write

soxr = pytest.importorskip("soxr")
RATES = [8000, 16_000, 22_050, 44_100, 44_101, 48_000]


def sound(rate, channels=1):
    times = np.arange(int(1.3 * rate) + 1)[:, None] / rate
    return (np.sin(2 * np.pi * times * (300 + 900 * times + 99 * np.arange(channels))) / 2).astype(
        "f4"
    )


@pytest.fixture
def ds(new_path):
    rows = [{"audio": (sound(rate, 1 + n % 2), rate)} for n, rate in enumerate(RATES)]
    return write(new_path(), {"audio": cw.Audio()}, rows)


def test_a_batch_and_a_row_have_each_sounds_rate(ds):
    for options in {}, {"clips": {"audio": 9}, "ragged": "audio"}, {"threads": 3}:
        assert_same(next(iter(ds.stream(**options)))["audio_rate"], np.array(RATES))
    assert list(ds.stream(collate_fn=lambda rows: [row["audio_rate"] for row in rows])) == [RATES]
    assert next(iter(ds.windows("audio", "1s").stream()))["audio_rate"].tolist() == RATES
    assert list(next(iter(ds.stream(decode={"audio": "bytes"})))) == ["audio"]


@pytest.mark.parametrize("rate", [16_000, 44_100])
@pytest.mark.parametrize("mono", [False, True])
def test_whole_sounds_are_soxrs(ds, rate, mono):
    (batch,) = ds.stream(decode={"audio": cw.Resample(rate, mono)})
    assert batch["audio_rate"].tolist() == [rate] * len(ds)
    for found, source, own_rate in zip(batch["audio"], ds["audio"], RATES, strict=True):
        source = source.mean(1, keepdims=True) if mono else source
        assert found.dtype == np.float32
        np.testing.assert_allclose(found, soxr.resample(source, own_rate, rate), atol=1e-6)


@pytest.mark.parametrize("start", [0, 1, 777, 9001, 20_000, 99_999, "center"])
@pytest.mark.parametrize("stride", [1, 3])
def test_a_clip_is_a_slice_of_the_whole_at_the_new_rate(ds, start, stride):
    options = {"decode": {"audio": cw.Resample(16_000, mono=True)}, "ragged": "audio"}
    (whole,) = ds.stream(**options)
    (batch,) = ds.stream(clips={"audio": cw.Clip(1000, stride, start)}, **options)
    for found, every in zip(batch["audio"], whole["audio"], strict=True):
        first = (len(every) - 999 * stride - 1) // 2 if start == "center" else start
        np.testing.assert_allclose(found, every[first::stride][:1000], atol=1e-4)


@pytest.mark.parametrize("rate", [16_000, 48_000])
@pytest.mark.parametrize("stride", [None, "7ms"])
def test_a_window_is_a_slice_of_the_whole_at_the_new_rate(ds, rate, stride):
    decode, step = {"audio": cw.Resample(rate, mono=True)}, (7 if stride else 25) * rate // 1000
    for row in range(len(ds)):
        (whole,) = next(iter(ds.select([row]).stream(decode=decode)))["audio"]
        view = ds.select([row]).windows("audio", "25ms", stride)
        expected = np.stack([whole[n * step :][: rate // 40] for n in range(len(view))])
        found = [window for batch in view.stream(decode=decode) for window in batch["audio"]]
        np.testing.assert_allclose(found, expected, atol=1e-4)
        (batch,) = view.stream(999, decode=decode, clips={"audio": cw.Clip(9, 2, 30)})
        np.testing.assert_allclose(batch["audio"], expected[:, 30:48:2], atol=1e-4)


def test_a_window_of_a_window_ends_where_either_does(ds):
    decode, outer = {"audio": cw.Resample(48_000)}, ds.select([3]).windows("audio", "100ms")
    (whole,) = next(iter(ds.select([3]).stream(decode=decode)))["audio"]
    (batch,) = outer.windows("audio", "30ms", partial=True).stream(999, decode=decode)
    np.testing.assert_allclose(np.concatenate(batch["audio"]), whole[:62_400], atol=1e-4)


def test_a_stride_divides_the_rate(ds):
    options = {"clips": {"audio": cw.Clip(9, 8)}, "ragged": "audio"}
    assert next(iter(ds.stream(**options)))["audio_rate"].tolist() == [n / 8 for n in RATES]
    (batch,) = ds.stream(decode={"audio": cw.Resample(16_000)}, **options)
    assert batch["audio_rate"].tolist() == [2000] * len(ds)


def test_mistakes_name_the_way_to_resample(ds):
    with pytest.raises(cw.UsageError, match="only the new rate"):
        cw.Resample(44_100, 16_000)
    for option in "decode", "transform":
        with pytest.raises(cw.UsageError, match="decode="):
            ds.stream(**{option: cw.Resample(8000)})
    with pytest.raises(cw.UsageError, match=r"decode=\{'audio': cw.Resample\(22050\)"):
        list(ds.select([0, 2]).stream(clips={"audio": 9}, transform=lambda row: (row["audio"], 1)))
    (batch,) = ds.stream(transform={"audio": np.max})
    assert_same(batch["audio"], np.array([one.max() for one in ds["audio"]]))


def test_random_clips_stack(ds):
    (batch,) = ds.stream(decode={"audio": cw.Resample(8000, True)}, clips={"audio": 10_000})
    assert batch["audio"].shape == (len(ds), 10_000, 1)


@pytest.mark.parametrize(
    "options",
    [
        {"pad": "audio"},
        {"clips": {"audio": 99}},
        {"pad": "audio", "transform": lambda row: row},
        {"transform": {"audio": lambda samples: samples[:9, 0] / 2}},
    ],
)
def test_sounds_of_different_rates_share_no_array(ds, options):
    with pytest.raises(cw.UsageError, match=r"rates \[8000, 22050\].*Resample\(22050\)"):
        list(ds.select([0, 2]).stream(**options))
    assert len(list(ds.select([0, 0]).stream(**options))) == 1


def test_nor_do_sounds_of_different_channels_or_those_given_to_collate(ds):
    with pytest.raises(cw.UsageError, match=r"\[1, 2\] channels.*Resample\(9000, mono=True\)"):
        list(ds.stream(decode={"audio": cw.Resample(9000)}, pad="audio"))
    with pytest.raises(cw.UsageError, match="Resample"):
        cw.collate([ds[0], ds[2]], pad="audio")


def test_a_transform_that_resamples_says_so(ds):
    def halve(row):
        return {"audio": row["audio"][:: row["audio_rate"] // 8000, 0], "audio_rate": 8000}

    (batch,) = ds.select([0, 1]).stream(transform=halve, pad="audio")
    assert batch["audio_lengths"].tolist() == [10_401] * 2


def test_none_has_no_rate_and_a_stored_column_keeps_its_name(new_path):
    schema = {"audio": cw.Audio(nullable=True), "audio_rate": cw.Text()}
    rows = [{"audio": one, "audio_rate": "own"} for one in (None, (sound(8000), 8000))]
    ds, decode = write(new_path(), schema, rows), {"audio": cw.Resample(4000)}
    assert next(iter(ds.stream()))["audio_rate"] == ["own"] * 2
    with pytest.raises(cw.UsageError, match="'audio_rate' untrue"):
        ds.stream(decode=decode)
    (batch,) = ds.stream(columns="audio", decode=decode, clips={"audio": 50}, pad="audio")
    assert (batch["audio_rate"], batch["audio_lengths"].tolist()) == ([None, 4000], [0, 50])
    with pytest.raises(cw.UsageError, match="Resample for sound"):
        ds.stream(decode={"audio_rate": cw.Resample(4000)})


def test_a_sound_that_was_read_is_appended_with_its_rate(ds, new_path):
    copy, window = cw.create(new_path(), ds.schema), ds.windows("audio", "1s")[3]["audio"]
    with copy.writer() as writer:
        writer.append(ds[0])
        writer.extend(ds[1:])
        writer.append({"audio": window})
        first = ds[0]["audio"]
        for changed in (
            first[::2],
            first * 2,
            ds["audio"][0, ::2],
            pickle.loads(pickle.dumps(first)),
        ):
            with pytest.raises(cw.SchemaError, match=r"\(samples, rate\)"):
                writer.append({"audio": changed})
    assert [copy["audio"].rate(row) for row in range(7)] == [*RATES, 44_100]
    assert_same(copy["audio"][:], [*ds["audio"], window])
