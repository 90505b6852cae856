import gzip

import nibabel
import numpy as np
import pytest

import chunkwell as cw
from support import assert_same, imported, lay_out, noise

AFFINE = np.diag([2.0, -1, 3, 1])


def nifti(voxels, kind=nibabel.Nifti1Image, order="<"):
    header = kind.header_class(endianness=order)
    header.set_data_dtype(voxels.dtype)
    return kind(voxels, AFFINE, header).to_bytes()


def test_both_versions_in_any_byte_order_with_their_masks(tmp_path, new_path):
    volumes = [noise(4, 5, 6 + n, dtype=np.int16, seed=n) for n in range(3)]
    files = {
        "1.nii": nifti(volumes[0]),
        "2.nii.gz": gzip.compress(nifti(volumes[1], order=">")),
        "3.NII.GZ": gzip.compress(nifti(volumes[2], nibabel.Nifti2Image)),
    }
    masks = {f"{n}.nii": nifti((v % 3).astype("f4")) for n, v in enumerate(volumes, 1)}
    root = lay_out(tmp_path / "in", files)
    ds = cw.ingest(root, new_path(), masks=lay_out(root / "labels", masks))
    assert_same(ds["volume"][:], volumes)
    assert_same(ds["mask"][:], [(volume % 3).astype("i4") for volume in volumes])
    assert_same(ds[1]["affine"], AFFINE)
    assert ds[1]["header"]["pixdim"][1:4] == [2, 1, 3]
    (batch,) = ds.stream(3, crop=cw.crops.Patch((2, 2, 2)))
    assert (batch["volume"] % 3 == batch["mask"]).all()


def test_scaled_voxels_have_their_true_values(tmp_path, new_path):
    image = nibabel.Nifti1Image(np.linspace(-1, 9, 24).reshape(2, 3, 2, 2), AFFINE, dtype="int16")
    nibabel.save(image, tmp_path / "a.nii.gz")
    ds = cw.ingest(tmp_path / "a.nii.gz", new_path())
    assert_same(ds[0]["volume"], nibabel.load(tmp_path / "a.nii.gz").get_fdata())


@pytest.mark.parametrize("damage", ["cut", "checksum", "size", "other"])
def test_a_damaged_volume_is_reported(tmp_path, new_path, damage):
    whole = nifti(noise(9, 9, 9))
    data = {
        "cut": gzip.compress(whole[:-9]),
        "checksum": gzip.compress(whole)[:-8] + bytes(8),
        "size": gzip.compress(whole[:42] + np.int16([2000] * 3).tobytes() + whole[48:]),
        "other": gzip.compress(b"text"),
    }[damage]
    root = lay_out(tmp_path / "in", {"a.nii": whole, "b.nii.gz": data})
    ds, said = imported(root, new_path(), skip_bad=True)
    assert ds["path"][:] == ["a.nii"] and "b.nii.gz: " in said
    assert ds.schema["volume"] == cw.Tensor("uint8", (9, 9, 9))
