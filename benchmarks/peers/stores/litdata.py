import tempfile

import litdata
from litdata.streaming import downloader

from peers.stores import Peer
from samples import THREADS

_writing = None  # For forked workers, so that rows need not be pickled to them.


def _packed(number):
    work, rows = _writing
    return work.pack(rows[number])


class Store(Peer):
    """`optimize` on all cores, in chunks of 64 MB. Its shuffle is of chunks, then within each."""

    def write(self, path, rows):
        global _writing
        _writing = self.work, rows
        options = {"chunk_bytes": "64MB", "num_workers": THREADS, "start_method": "fork"}
        litdata.optimize(_packed, [*range(len(rows))], path, keep_data_ordered=True, **options)

    def open(self, path, **options):
        self.make = lambda **order: litdata.StreamingDataset(path, **options, **order)
        self.dataset = self.make()

    def open_s3(self, url, options):
        theirs = {"aws_access_key_id": options["key"], "aws_secret_access_key": options["secret"]}
        theirs["endpoint_url"] = options["endpoint_url"]
        downloader._OBSTORE_CLIENT_OPTIONS["allow_http"] = True  # It has no public option for this.
        self.open(url, cache_dir=tempfile.mkdtemp(), storage_options=theirs)

    def get(self, number):
        return self.dataset[number]

    def take(self, numbers):
        return self.columns([self.dataset[number] for number in numbers.tolist()])

    def in_order(self):
        return self.batched(self.make())

    def shuffled(self, seed):
        return self.batched(self.make(shuffle=True, seed=seed))
