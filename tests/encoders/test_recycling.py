from chunkwell_encoders.recycling import zeroed_bytes

SIZE = 3_000_001


def test_memory_is_not_reused_while_a_view_of_it_lives():
    kept = zeroed_bytes(SIZE).view(bool)[5:].reshape(2, -1)[1]
    kept[:] = True
    for _ in range(4):
        zeroed_bytes(SIZE)
    assert kept.all()


def test_reused_memory_is_zeroed():
    zeroed_bytes(SIZE).fill(7)
    assert not zeroed_bytes(SIZE).any()
