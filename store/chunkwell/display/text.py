"""Fits text into a line."""

import re

_LAST_NUMBER = re.compile(r"-?(?<![\d.])\d([\d.]|,(?=\d|$))*(e[+-]?\d*)?$")


def shortened(text: str, most: int) -> str:
    """Cuts a text to `most` characters, the last three being dots. It never cuts a number."""
    if len(text) <= most:
        return text
    return _LAST_NUMBER.sub("", text[: most - 3]).rstrip() + "..."


def one_line(text: str) -> str:
    """Collapses whitespace, and replaces lone surrogates with question marks."""
    return " ".join(text.split()).encode(errors="replace").decode()
