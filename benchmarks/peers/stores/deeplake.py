import deeplake
from deeplake import types

import samples
from peers.stores import Peer


class Store(Peer):
    """Version 4. Equal images are arrays, and the rest bytes, for the same decoders."""

    def write(self, path, rows):
        dataset, small = deeplake.create(path), self.work.name == "small"
        for name in self.work.columns:
            kind = types.Array("uint8", shape=list(samples.SMALL_SHAPE)) if small else types.Bytes()
            dataset.add_column(name, types.Int64() if name == "label" else kind)
        if small:
            dataset.append(dict(zip(self.work.columns, samples.small_arrays(), strict=True)))
        for batch in () if small else self.packed_batches(rows):
            dataset.append(batch)
        dataset.commit()

    def open(self, path, creds=None):
        self.dataset = deeplake.open_read_only(path, creds)
        self.arrays = {name: self.dataset[name] for name in self.work.columns}

    def open_s3(self, url, options):
        theirs = {"aws_access_key_id": options["key"], "aws_secret_access_key": options["secret"]}
        self.open(
            url, {**theirs, "endpoint_url": options["endpoint_url"], "aws_region": "us-east-1"}
        )

    def get(self, number):
        row = {name: array[number] for name, array in self.arrays.items()}
        return {**row, "labels": row["labels"] or b""} if "labels" in row else row

    def take(self, numbers):
        numbers = numbers.tolist()
        return _restored({name: array[numbers] for name, array in self.arrays.items()})

    def in_order(self):
        return map(_restored, self.dataset.batches(self.work.batch))


def _restored(batch):
    """Empty bytes come back as None."""
    if "labels" in batch:
        batch["labels"] = [value or b"" for value in batch["labels"]]
    return batch
