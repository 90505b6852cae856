import datasets
import pyarrow as pa

from peers.stores import Peer, arrow

datasets.disable_progress_bars()


class Store(Peer):
    """Mapped Arrow files, read in Arrow format. From S3, streamed through a shuffle buffer."""

    def write(self, path, rows):
        table = pa.concat_tables(arrow.tables(self, rows))
        # With a fingerprint given, it does not hash the whole table.
        datasets.Dataset(table, fingerprint="benchmark").save_to_disk(path, max_shard_size="64MB")

    def open(self, path):
        self.plain = datasets.load_from_disk(path)
        self.dataset = self.plain.with_format("arrow")

    def open_s3(self, url, options):
        self.dataset = datasets.load_dataset(
            "arrow",
            data_files=f"{url}/*.arrow",
            storage_options=options,
            split="train",
            streaming=True,
        ).with_format("arrow")
        self.shuffled = lambda seed: self.batches(self.dataset.shuffle(seed, buffer_size=1000))

    def get(self, number):
        return self.plain[number]

    def take(self, numbers):
        return arrow.columns(self.dataset[numbers], self.work)

    def batches(self, dataset):
        return (arrow.columns(table, self.work) for table in dataset.iter(self.work.batch))

    def in_order(self):
        return self.batches(self.dataset)
