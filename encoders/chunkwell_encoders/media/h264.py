"""Reads what the headers of H.264's units say about the packets that hold them."""

from collections.abc import Iterable

_SLICE, _KEY_SLICE, _PARAMETER_SETS, _WITHOUT_PICTURE = 1, 5, (7, 8), (6, 9, 12)


def skippable_packets(
    extradata: bytes, packets: Iterable[tuple[memoryview, bool]]
) -> list[bool] | None:
    """For each packet, given with its key-frame flag, whether no other frame refers to it.

    None unless the stream is plain: each packet is one picture, every key frame cuts all ties to
    those before it, the first packet is one, and the parameter sets are those of `extradata`.
    """
    if len(extradata) < 7 or extradata[0] != 1:
        return None
    width, skippable = 1 + (extradata[4] & 3), list[bool]()
    for packet, is_key in packets:
        at, pictures, is_referred_to = 0, 0, False
        while at + width + 1 < len(packet):
            start = at + width
            at, header = start + int.from_bytes(packet[at:start], "big"), packet[start]
            if (unit := header & 0x9F) == (_KEY_SLICE if is_key else _SLICE):
                pictures += packet[start + 1] >> 7  # A picture's first slice is at macroblock 0.
                is_referred_to |= header > 0x1F
            elif unit not in _WITHOUT_PICTURE and not (
                unit in _PARAMETER_SETS and bytes(packet[start:at]) in extradata
            ):
                return None
        if at != len(packet) or pictures != 1 or not (is_key or skippable):
            return None
        skippable.append(not is_referred_to)
    return skippable
