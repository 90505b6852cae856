import sys

import pytest

import chunkwell as cw
from support import encoded, imported, lay_out, noise

PHOTO = encoded(noise(2, 2))


def test_every_file_is_a_row_or_is_named_with_a_reason(tmp_path, new_path):
    others = ["a.heic", "notes.txt", ".hidden.png", "b/Thumbs.db", "no extension"]
    files = {"1.png": PHOTO, "2.png": PHOTO, "bad.png": b"?", ".git/x": b"?", "x.png": PHOTO}
    root = lay_out(tmp_path / "in", files | dict.fromkeys(others, b"?"))
    ds, said = imported(root, root / "ds", skip_bad=True, exclude="x.png")
    assert ds["path"][:] == ["1.png", "2.png"]
    assert all(name in said for name in [*others, ".git/", "bad.png: "])
    assert "leave out 1 files" in said and "Of 3 inputs, 2 imported, 1 skipped" in said


def test_without_a_report_the_log_is_told(tmp_path, new_path, caplog):
    cw.ingest(lay_out(tmp_path / "in", {"1.png": PHOTO, "2.heic": b"?"}), new_path())
    assert "2.heic" in caplog.text


def test_a_large_unused_folder_is_named_as_a_whole(tmp_path, new_path):
    files = {"1.png": PHOTO} | {f"notes/{n}.md": b"?" for n in range(101)}
    _, said = imported(lay_out(tmp_path / "in", files), new_path())
    assert "Passed over 101 (not used by --kind images): 101 files in notes/" in said


def test_items_that_the_function_leaves_out_are_counted(new_path):
    _, said = imported(range(5), new_path(), lambda n: {"n": n} if n % 2 else None)
    assert "Of 5 inputs, 2 imported, 3 left out by the function" in said


@pytest.mark.parametrize(
    ("files", "module", "extra"),
    [
        ({"a.nii": b"?"}, "nibabel", "nifti"),
        ({"a.tif": b"II*\0?"}, "tifffile", "images"),
        ({"a.jp2": b"\xff\x4f\xff\x51"}, "imagecodecs", "images"),
        ({"a.png": PHOTO, "a.txt": "0 .5 .5 1 1", "data.yaml": "names: [a]"}, "yaml", "yolo"),
    ],
)
def test_a_missing_extra_gives_the_command(tmp_path, new_path, monkeypatch, files, module, extra):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(ImportError, match=rf'pip install "chunkwell\[{extra}\]"'):
        cw.ingest(lay_out(tmp_path / "in", files), new_path(), skip_bad=True)
