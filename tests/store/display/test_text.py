import pytest

from chunkwell.display.text import shortened


@pytest.mark.parametrize("number", ["1,234,567,890", "-0.123456789", "2.05e-10", "9" * 90])
def test_a_text_is_never_cut_inside_a_number(number):
    text = f"value {number} and so on"
    for most in range(11, len(text)):
        kept = shortened(text, most)
        assert len(kept) <= most and kept.endswith("...")
        assert kept == "value..." or kept.startswith(f"value {number}")
