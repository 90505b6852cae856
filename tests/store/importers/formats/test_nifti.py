import gzip
import itertools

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


CLASSES = noise(4, 5, 6) % 3


@pytest.mark.parametrize("axes", list(itertools.permutations(range(3))))
@pytest.mark.parametrize("flips", [(1, 1, 1), (-1, 1, 1), (1, -1, -1)])
def test_a_mirrored_or_permuted_mask_is_aligned(tmp_path, new_path, axes, flips):
    oblique = nibabel.affines.from_matvec(nibabel.eulerangles.euler2mat(0.9, 0.2), [5, -7, 90])
    volume = nibabel.Nifti1Image(CLASSES, oblique @ AFFINE)
    mask = volume.as_reoriented(np.transpose([axes, flips]))
    root = lay_out(tmp_path, {"in/a.nii": volume.to_bytes(), "masks/a.nii": mask.to_bytes()})
    assert_same(cw.ingest(root / "in", new_path(), masks=root / "masks")[0]["mask"], CLASSES)


def test_a_mask_that_lies_elsewhere_is_a_bad_input(tmp_path, new_path):
    def load(mask, **options):
        root = lay_out(tmp_path, {"in/a.nii": nifti(CLASSES), "masks/a.nii": mask.to_bytes()})
        return cw.ingest(root / "in", new_path(), masks=root / "masks", **options)[0]["mask"]

    for affine in np.eye(4), AFFINE + np.eye(4, k=3):
        with pytest.raises(cw.InputError, match=r"affine.*--no-upright"):
            load(mask := nibabel.Nifti1Image(CLASSES, affine))
        assert_same(load(mask, upright=False), CLASSES)
    assert_same(load(nibabel.Nifti1Image(CLASSES, None)), CLASSES)
    with pytest.raises(cw.InputError, match=r"has shape \(4, 5, 5\)"):
        load(nibabel.Nifti1Image(CLASSES[..., :5], AFFINE))


def test_nnunets_channels_are_stacked_and_paired(tmp_path, new_path):
    cases = {
        f: noise(4, 5, 6, 2, seed=n)
        for n, f in enumerate(["imagesTr/b_1", "imagesTr/b_2", "imagesTs/b_3"])
    }
    files = {f"{f}_000{n}.nii": nifti(v[..., n]) for f, v in cases.items() for n in range(2)}
    files |= {f"labelsTr/b_{n}.nii": nifti(CLASSES + n) for n in (1, 2)}
    root = lay_out(tmp_path / "in", files | {"dataset.json": "{}"})
    ds = cw.ingest(root, new_path())
    assert_same(list(ds["volume"]), list(cases.values()))
    assert_same(ds["mask"][:], [CLASSES + 1, CLASSES + 2, None])
    assert ds["split"][:] == ["train", "train", "test"] and "label" not in ds
    assert_same(cw.ingest(root / "imagesTs", new_path())[0]["volume"], cases["imagesTs/b_3"])
    (root / "imagesTr/b_2_0000.nii").unlink()
    ds, said = imported(root / "imagesTr", new_path(), masks=root / "labelsTr", skip_bad=True)
    assert_same(ds[0]["mask"], CLASSES + 1)
    assert len(ds) == 1 and "has the channels ['0001']" in said


def test_scans_that_are_only_numbered_stay_apart(tmp_path, new_path):
    files = {f"scan_000{n}.nii": nifti(CLASSES + n) for n in range(2)}
    scans, masks = lay_out(tmp_path / "scans", files), lay_out(tmp_path / "masks", files)
    assert_same(list(cw.ingest(scans, new_path())["volume"]), [CLASSES, CLASSES + 1])
    assert_same(list(cw.ingest(scans, new_path(), masks=masks)["mask"]), [CLASSES, CLASSES + 1])
