import glob
import os

import webdataset

from peers.stores import Peer


class Store(Peer):
    """Tars of 64 MB. Its shuffle is of shards, then through a buffer of 1,000."""

    random_access = False

    def write(self, path, rows):
        os.mkdir(path)
        with webdataset.ShardWriter(
            f"{path}/%04d.tar", maxsize=64e6, verbose=0, encoder=False
        ) as sink:
            for number, row in enumerate(map(self.work.pack, rows)):
                if "label" in row:
                    row["label"] = str(row["label"]).encode()
                sink.write({"__key__": str(number), **row})

    def open(self, path):
        self.shards = sorted(glob.glob(f"{path}/*.tar"))

    def open_s3(self, url, options):
        import s3fs

        files = s3fs.S3FileSystem(**options)
        self.shards = [f"pipe:curl -sf '{files.url(key)}'" for key in files.glob(f"{url}/*.tar")]

    def columns(self, rows):
        batch = super().columns(rows)
        return {
            n: list(map(int, values)) if n == "label" else values for n, values in batch.items()
        }

    def in_order(self):
        return self.batched(webdataset.WebDataset(self.shards, shardshuffle=False))

    def shuffled(self, seed):
        return self.batched(
            webdataset.WebDataset(self.shards, shardshuffle=100, seed=seed).shuffle(1000)
        )
