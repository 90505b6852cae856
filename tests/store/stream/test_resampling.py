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
    with pytest.raises(cw.UsageError, match=r"rates \[8000, 22050\].*Resample\(8000\)"):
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
