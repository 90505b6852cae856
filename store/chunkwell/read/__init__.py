"""From row numbers to values."""
