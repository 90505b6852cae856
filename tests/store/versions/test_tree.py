from hypothesis import given, settings
from hypothesis import strategies as st

from chunkwell.storage.local import LocalStorage
from chunkwell.versions import tree
from chunkwell_encoders.format.chunk_index import ChunkIndex, Entry


@settings(max_examples=15)
@given(appends=st.lists(st.integers(1, 30), min_size=1, max_size=8))
def test_every_earlier_root_still_finds_every_row(new_path, monkeypatch, appends):
    monkeypatch.setattr(tree, "MAX_PAGE_ENTRIES", 3)
    monkeypatch.setattr(tree, "_ROOT_ENTRIES", 2)
    trees, roots, chunks = tree.Trees(LocalStorage(str(new_path()))), [ChunkIndex()], []
    for count in appends:
        numbers = range(len(chunks), len(chunks) + count)
        chunks += [Entry(f"{n:032x}", 0, 1 + n % 3, 1, 9, 0, "0" * 16) for n in numbers]
        roots.append(trees.append(roots[-1], chunks[-count:]))
    model = ChunkIndex(chunks)
    assert roots[-1].rows == model.rows
    for root in roots:
        assert len(root.entries) <= 2
        assert all(trees.find(root, row) == model.find(row) for row in range(root.rows))
