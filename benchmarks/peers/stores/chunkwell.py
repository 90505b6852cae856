import chunkwell as cw
import samples

LABEL = cw.Label(list("0123456789"))
SCHEMAS = {
    "small": lambda: {"image": cw.Tensor("uint8", samples.SMALL_SHAPE), "label": LABEL},
    "seg": lambda: {
        "image": cw.Image("RGB"),
        "masks": cw.Mask(),
        "labels": cw.Tensor("int32", (None,)),
        "metadata": cw.Json(),
    },
    "events": lambda: {"events": cw.Events(samples.SENSOR), "label": LABEL},
    "json": lambda: {"document": cw.Json()},
}


class Store:
    """With every default."""

    random_access = True

    def __init__(self, work):
        self.work = work

    def write(self, path, rows):
        if self.work.name == "small":
            rows = dict(zip(self.work.columns, samples.small_arrays(), strict=True))
        with cw.create(path, SCHEMAS[self.work.name]()).writer() as writer:
            writer.extend(rows)

    def open(self, path, options=None):
        self.dataset = cw.open(path, storage_options=options)
        self.row = self.batch = self.dataset.__getitem__

    open_s3 = open

    def epoch(self, seed=None):
        return self.dataset.stream(self.work.batch, seed is not None, seed=seed or 0)
