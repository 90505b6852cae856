from itertools import chain

import lance
import pyarrow as pa
from lance.sampler import ShardedBatchSampler

from peers.stores import Peer, arrow


class Store(Peer):
    """`take` for rows and a local shuffle. From S3, its sampler's ranges in random order."""

    def write(self, path, rows):
        tables = arrow.tables(self, rows)
        first = next(tables)
        batches = (batch for table in chain([first], tables) for batch in table.to_batches())
        lance.write_dataset(pa.RecordBatchReader.from_batches(first.schema, batches), path)

    def open(self, path):
        self.dataset = lance.dataset(path)

    def open_s3(self, url, options):
        theirs = {"access_key_id": options["key"], "secret_access_key": options["secret"]}
        theirs |= {"endpoint": options["endpoint_url"], "allow_http": "true", "region": "us-east-1"}
        self.dataset, self.shuffled = lance.dataset(url, storage_options=theirs), self.sampled

    def get(self, number):
        return self.dataset.take([number]).to_pylist()[0]

    def take(self, numbers):
        return arrow.columns(self.dataset.take(numbers), self.work)

    def in_order(self):
        batches = self.dataset.to_batches(batch_size=self.work.batch)
        return (arrow.columns(batch, self.work) for batch in batches)

    def sampled(self, seed):
        sampler = ShardedBatchSampler(0, 1, randomize=True, seed=seed)
        batches = sampler(self.dataset, batch_size=self.work.batch)
        return (arrow.columns(batch, self.work) for batch in batches)
