"""Draws several rows at once: the contact sheet of `chunkwell show`, and a notebook's table."""

import html
import math
from collections.abc import Sequence
from typing import Any

from PIL import Image, ImageDraw, ImageFont

from chunkwell.display.annotations import is_overlay
from chunkwell.display.captions import text_of
from chunkwell.display.pictures import media_preview, picture_of, pixels_of, png_url, resized_to_fit
from chunkwell.read.batch import read_row
from chunkwell.read.column_view import ColumnView
from chunkwell.read.indices import one_row
from chunkwell.read.views import View
from chunkwell.schema import traits_of

_SIDE, _MARGIN, _LINE_HEIGHT, _MIN_ACROSS = 256, 8, 15, 4
_CAPTION_LINES, _NOTEBOOK_ROWS, _NOTEBOOK_COLUMNS = 3, 5, 30
_MOST_ELEMENTS, _MOST_EVENTS = 1 << 27, 1 << 25


class _TooLargeNote(str):
    """The text that is shown in place of a value that is too large to draw."""


def _row_to_show(view: View, number: int) -> dict[str, Any]:
    """Reads a row, except for values that may be larger than memory.

    A video or sound file becomes a `MediaPreview`, and a huge tiled sample or recording a note.
    """
    notes: dict[str, Any] = {}
    for name, kind in view.schema.items():
        if traits_of(kind).codec.is_indexed:
            notes[name] = media_preview(ColumnView(view.table, name), number)
        most = _MOST_EVENTS if traits_of(kind).sensor_size else _MOST_ELEMENTS
        may_be_large = traits_of(kind).tile_kind or traits_of(kind).sensor_size
        shape = ColumnView(view.table, name).shape(number) if may_be_large else None
        if shape and math.prod(shape) > most:
            notes[name] = _TooLargeNote(f"{shape}, too large to draw")
    return read_row(view.table, number, [name for name in view.names if name not in notes]) | notes


def contact_sheet(view: View, rows: Sequence[int]) -> Image.Image:
    schema, across = view.schema, min(max(_MIN_ACROSS, round(len(rows) ** 0.5)), len(rows))
    width, height = _SIDE + _MARGIN, _SIDE + _MARGIN + _CAPTION_LINES * _LINE_HEIGHT
    size = across * width + _MARGIN, -(-len(rows) // across) * height + _MARGIN
    sheet = Image.new("RGB", size, (24, 24, 24))
    draw, font = ImageDraw.Draw(sheet), ImageFont.load_default(12)
    # Labels come first in a caption, since they are what people check a picture against.
    captions = sorted(
        (
            name
            for name, kind in schema.items()
            if traits_of(kind).spatial not in ("image", "mask") and not is_overlay(name, kind)
        ),
        key=lambda name: (
            not (traits_of(schema[name]).class_names or traits_of(schema[name]).classes)
        ),
    )
    for place, number in enumerate(rows):
        left, top = _MARGIN + place % across * width, _MARGIN + place // across * height
        row = _row_to_show(view, one_row(number, view.table.length))
        too_large = [name for name in row if type(row[name]) is _TooLargeNote]
        named = dict.fromkeys([*too_large, *captions])
        lines = [f"{name}: {text_of(schema[name], row[name], 60)}" for name in list(named)[:40]]
        lines[:1] = [" ".join([f"[{number}]", *lines[:1]])]
        if (picture := picture_of(schema, row, _SIDE)) is not None:
            sheet.paste(picture, (left, top + _SIDE - picture.height))
            top, lines = top + _SIDE + 2, lines[:_CAPTION_LINES]
        for offset, line in enumerate(lines[: (height - _MARGIN) // _LINE_HEIGHT]):
            line = " ".join(line.split())[:80]
            while font.getlength(line) > _SIDE:
                line = line[:-4] + "..."
            draw.text((left, top + offset * _LINE_HEIGHT), line, (230, 230, 230), font)
    return sheet


def html_table(view: View, title: str) -> str:
    schema = dict(list(view.schema.items())[:_NOTEBOOK_COLUMNS])
    heads = [
        f"<th>{html.escape(n)}<br><small>{html.escape(repr(k))}</small></th>"
        for n, k in schema.items()
    ]
    lines = [f"<table><caption>{html.escape(title)}</caption><tr><th></th>{''.join(heads)}</tr>"]
    for number in range(min(view.table.length, _NOTEBOOK_ROWS)):
        cells = []
        for name, kind in schema.items():
            value = _row_to_show(View(view.table, [name]), number)[name]
            cell = html.escape(text_of(kind, value, 120))
            if (
                traits_of(kind).spatial != "array"
                and (pixels := pixels_of(kind, value)) is not None
            ):
                cell = f'<img src="{png_url(resized_to_fit(pixels, 96))}" title="{cell}">'
            cells.append(f"<td>{cell}</td>")
        lines.append(f"<tr><th>{number}</th>{''.join(cells)}</tr>")
    # These classes keep MathJax from reading users' dollar signs as formulas.
    return '<div class="tex2jax_ignore mathjax_ignore">' + "\n".join(lines) + "</table></div>"
