import pytest

import chunkwell as cw
from chunkwell.versions import tree
from support import SCHEMA, SOAK, assert_same, events, make_row, noise, write


@pytest.mark.timeout(600)
@pytest.mark.parametrize("harm", ["flipped", "truncated"])
def test_damage_at_any_byte_gives_the_true_value_or_an_error(
    new_path, monkeypatch, record_property, harm
):
    monkeypatch.setattr(tree, "_ROOT_ENTRIES", 1)
    rows = [{**make_row(n), "events": events(n), "tiled": noise(n, 3, seed=n)} for n in range(1, 5)]
    schema = {**SCHEMA, "events": cw.Events((34, 34, 2)), "tiled": cw.Tensor("uint8", tile=(2, 2))}
    ds = write(path := new_path(), schema, rows, chunk_size=330)
    with ds.writer() as writer:
        writer.delete(2)
    del rows[2]
    ds.tag("last")
    ds.gc(grace=0)
    tried = caught = 0
    for file in sorted(file for file in path.rglob("*") if file.is_file()):
        whole = file.read_bytes()
        for place in range(0, len(whole), 1 if SOAK else 23):
            flipped = bytes([whole[place] ^ 1 << place % 8]) + whole[place + 1 :]
            file.write_bytes(whole[:place] + flipped * (harm == "flipped"))
            tried += 1
            try:
                for version in None, "last":
                    assert_same(list(cw.open(path, version)), rows)
            except cw.CorruptionError as error:
                assert file.name in str(error)
                caught += 1
        file.write_bytes(whole)
    assert caught > 0.9 * tried
    record_property(f"bytes {harm} at", tried)
