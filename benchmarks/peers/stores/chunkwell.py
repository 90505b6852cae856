import chunkwell as cw
import samples
from schemas import SCHEMAS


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
