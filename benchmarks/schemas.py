"""Each workload's schema in Chunkwell."""

import chunkwell as cw
from samples import SENSOR, SMALL_SHAPE

_LABEL = cw.Label(list("0123456789"))
# Functions, so that a workload with no photos does not load Pillow.
SCHEMAS = {
    "small": lambda: {"image": cw.Tensor("uint8", SMALL_SHAPE), "label": _LABEL},
    "seg": lambda: {
        "image": cw.Image("RGB"),
        "masks": cw.Mask(),
        "labels": cw.Tensor("int32", (None,)),
        "metadata": cw.Json(),
    },
    "events": lambda: {"events": cw.Events(SENSOR), "label": _LABEL},
    "json": lambda: {"document": cw.Json()},
}
