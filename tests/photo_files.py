"""Pictures that take every way to a GPU, and crops of them."""

import numpy as np
from PIL import Image

import chunkwell as cw
from support import encoded, noise, turned, write


def picture(height, width, seed):
    """Smooth colours, which differ enough from place to place that a shift of a pixel shows."""
    coarse = Image.fromarray(noise(height // 6 + 1, width // 6 + 1, 3, seed=seed))
    return np.asarray(coarse.resize((width, height), Image.Resampling.BICUBIC))


def photo_files():
    """Files that a GPU decodes, and files that it must leave to the CPU."""
    one = [picture(61 + 7 * seed, 150 - 5 * seed, seed) for seed in range(16)]
    plain = [turned(one[turn], turn, "jpeg") for turn in range(1, 9)]
    plain += [encoded(one[9 + n], "jpeg", subsampling=n, optimize=n == 1) for n in range(3)]
    plain += [encoded(one[12], "jpeg", restart_marker_rows=1), encoded(one[13][..., 0], "jpeg")]
    others = [
        encoded(one[14], "jpeg", progressive=True),
        encoded(Image.fromarray(one[15]).convert("CMYK"), "jpeg"),
        encoded(one[0], "jpeg", keep_rgb=True),
        encoded(one[1]),
        encoded(one[2][:9, :40], "jpeg"),
    ]
    return plain, others


def photo_dataset(path):
    """Returns a dataset of `photo_files` with a mask and a box, and how many of them are plain."""
    plain, others = photo_files()
    pictures = write(f"{path} sizes", {"image": cw.Image("RGB")}, {"image": plain + others})
    rows = [
        {"id": at, "image": file, "mask": pixels[..., 1] > 127, "boxes": [[3, 2, 30, 8]]}
        for at, (file, pixels) in enumerate(zip(plain + others, pictures["image"][:], strict=True))
    ]
    kinds = {"image": cw.Image("RGB"), "mask": cw.Mask(shape=(None, None)), "boxes": cw.Boxes()}
    return write(path, {"id": cw.Tensor("int64", ()), **kinds}, rows), len(plain)


CROPS = {
    "random": cw.crops.RandomResized((40, 56)),
    "centre": cw.crops.Center(48),
    "letterbox": cw.crops.Letterbox((70, 50), fill={"image": 114}),
    "padded patch": cw.crops.Patch((100, 110), fill={"image": 9}),
    "views": {"a": cw.crops.RandomResized(64), "b": cw.crops.RandomResized(33, scale=(0.1, 0.3))},
}
