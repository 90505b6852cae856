import decimal
import os

import numpy as np
import pandas as pd
import pytest

import chunkwell as cw
from support import assert_same, encoded, imported, label_names, noise

os.environ.update(HF_HUB_OFFLINE="1", HF_HUB_DISABLE_TELEMETRY="1")
datasets = pytest.importorskip("datasets")


@pytest.mark.parametrize("fn", [None, dict, lambda row: {**row}])
def test_a_data_frame_keeps_its_values(new_path, fn):
    frame = pd.DataFrame(
        {
            "word": ["NA", None],
            "small": np.int8([1, 2]),
            "big": pd.array([2**53 + 1, None], "Int64"),
            "real": np.float32([0.1, np.nan]),
            "pet": pd.Categorical(["cat", None], ["dog", "cat"]),
            "grade": pd.Categorical([5, 9]),
            "at": pd.to_datetime(["2024-01-02 03:04:05.000000006", None], utc=True),
            "took": pd.to_timedelta([90, None], unit="s"),
            "price": [decimal.Decimal("1.10"), np.nan],
            7: [noise(2), noise(3)],
        },
        pd.Index(["a", "b"], name="key"),
    )
    ds = cw.ingest(frame, new_path(), fn)
    expected = {
        "key": ["a", "b"],
        "word": ["NA", None],
        "small": np.int8([1, 2]),
        "big": [np.array(2**53 + 1), None],
        "real": np.float32([0.1, np.nan]),
        "pet": [1, None],
        "grade": np.array([5, 9]),
        "at": ["2024-01-02T03:04:05.000000006+00:00", None],
        "took": ["P0DT0H1M30S", None],
        "price": ["1.10", None],
        "7": [noise(2), noise(3)],
    }
    assert_same(ds[:], expected)
    assert ds.schema["pet"].names == ["dog", "cat"]


def test_rows_go_by_position_and_a_series_is_a_column(new_path):
    frame = pd.DataFrame({"n": [5, 6, 7]}).iloc[[2, 0]]
    ds, said = imported(frame, new_path())
    assert ds[:]["n"].tolist() == [7, 5] and "index" in said
    assert cw.ingest(frame["n"], new_path())[:]["n"].tolist() == [7, 5]
    assert cw.ingest(frame["n"], new_path(), lambda n: {"m": -n})[:]["m"].tolist() == [-7, -5]
    with pytest.raises(cw.InputError, match="twice"):
        cw.ingest(pd.DataFrame([[1, 2]], columns=[1, "1"]), new_path())


def test_categories_keep_their_numbers_after_an_append(new_path):
    path = new_path()
    for pets in ["cat", "dog"], ["dog", "ant"]:
        ds = cw.ingest(pd.DataFrame({"pet": pd.Categorical(pets)}), path, if_exists="append")
    assert ds["pet"][:].tolist() == [0, 1, 1, 2] and label_names(ds, "pet")[-1] == "ant"


def hugging_face(labels, names=("dog", "cat")):
    label = datasets.ClassLabel(names=list(names))
    features = {
        "image": datasets.Image(),
        "more": [datasets.Image()],
        "label": label,
        "tags": [label],
    }
    file = {"bytes": JPEG, "path": None}
    rows = [
        {"image": file, "more": [file] * n, "label": y, "tags": [0] * n}
        for n, y in enumerate(labels)
    ]
    return datasets.Dataset.from_list(rows, datasets.Features(features))


JPEG = encoded(noise(8, 8, 3), "jpeg")


@pytest.mark.parametrize("fn", [None, dict, lambda row: {**row}])
@pytest.mark.parametrize("streams", [False, True])
def test_a_hugging_face_dataset_keeps_its_images_and_class_names(new_path, fn, streams):
    source = hugging_face([1, 0, -1])
    ds = cw.ingest(source.to_iterable_dataset() if streams else source, new_path(), fn)
    assert label_names(ds) == ["cat", "dog", None] and ds.schema["tags"] == cw.Labels(
        ["dog", "cat"]
    )
    pixels = np.array(source[0]["image"])
    assert_same([ds[2]["image"], ds[2]["more"], ds[0]["more"]], [pixels, [pixels] * 2, []])
    assert (ds["image"].raw(0) == JPEG) == (fn in (None, dict))


def test_splits_and_a_file_of_its_own_writer(tmp_path, new_path):
    splits = {"train": hugging_face([1, 0]), "test": hugging_face([1], ["cat", "eel"])}
    ds = cw.ingest(datasets.DatasetDict(splits), new_path())
    assert label_names(ds) == ["cat", "dog", "eel"] and ds["split"][1:] == ["train", "test"]
    splits["train"].to_parquet(tmp_path / "a.parquet")
    from_file = cw.ingest(tmp_path / "a.parquet", new_path())
    assert_same(from_file[:], ds.select(slice(2), list(from_file.schema))[:])
    assert label_names(from_file) == ["cat", "dog"]


def test_a_function_that_changes_classes_loses_their_names(new_path):
    ds, said = imported(hugging_face([0, 1]), new_path(), lambda row: {"label": 1 - row["label"]})
    assert ds.schema["label"] == cw.Tensor("int64", ()) and "class names are left out" in said
    assert ds["label"][:].tolist() == [1, 0]
