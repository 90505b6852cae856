"""Draws several rows at once: the contact sheet of `chunkwell show`, and a notebook's table."""

import html
from collections.abc import Sequence

from PIL import Image, ImageDraw, ImageFont

from chunkwell.analysis.classes import has_classes
from chunkwell.display.annotations import is_overlay
from chunkwell.display.layers import main_column
from chunkwell.display.layouts import has_picture, role_of
from chunkwell.display.pictures import png_url
from chunkwell.display.raster import rasterised
from chunkwell.display.rows import Row, TooLarge
from chunkwell.display.scenes import Framing, scenes_of
from chunkwell.display.text import one_line, shortened
from chunkwell.display.values import short_text
from chunkwell.errors import MissingExtraError
from chunkwell.read.indices import one_row
from chunkwell.read.views import View

_SIDE, _MARGIN, _LINE_HEIGHT, _MIN_ACROSS = 256, 8, 15, 4
_CAPTION_LINES, _MOST_CAPTIONS, _NOTEBOOK_ROWS, _NOTEBOOK_COLUMNS = 3, 40, 5, 30


def _drawn(row: Row, name: str | None, side: int) -> tuple[Image.Image | None, list[str]]:
    """Returns a column's picture if it has one, and notes on what is not shown."""
    try:
        if name is None or not has_picture(row, name):
            return None, []
        (scene,) = scenes_of(row, name, Framing(side))
        return rasterised(scene, side), scene.notes
    except (TooLarge, MissingExtraError) as error:
        return None, [str(error)]


def _text(row: Row, name: str, most: int) -> str:
    try:
        return str(short_text(row, name, most))
    except TooLarge as error:
        return str(error)


def contact_sheet(view: View, rows: Sequence[int]) -> Image.Image:
    schema, across = view.schema, min(max(_MIN_ACROSS, round(len(rows) ** 0.5)), len(rows))
    width, height = _SIDE + _MARGIN, _SIDE + _MARGIN + _CAPTION_LINES * _LINE_HEIGHT
    size = across * width + _MARGIN, -(-len(rows) // across) * height + _MARGIN
    sheet = Image.new("RGB", size, (24, 24, 24))
    draw, font = ImageDraw.Draw(sheet), ImageFont.load_default(12)
    # Labels come first in a caption, since they are what people check a picture against.
    captions = [n for n, k in schema.items() if role_of(k) not in ("image", "mask")]
    captions = [name for name in captions if not is_overlay(schema[name])]
    captions = sorted(captions, key=lambda name: not has_classes(schema[name]))[:_MOST_CAPTIONS]
    for place, number in enumerate(rows):
        left, top = _MARGIN + place % across * width, _MARGIN + place // across * height
        row = Row(view, one_row(number, view.table.length))
        picture, notes = _drawn(row, main_column(row), _SIDE)
        lines = [f"{name}: {_text(row, name, 60)}" for name in captions]
        lines = [" ".join([f"[{number}]", *lines[:1]]), *notes, *lines[1:]]
        if picture is not None:
            sheet.paste(picture, (left, top + _SIDE - picture.height))
            top, lines = top + _SIDE + 2, lines[:_CAPTION_LINES]
        for offset, line in enumerate(lines[: (height - _MARGIN) // _LINE_HEIGHT]):
            line = shortened(one_line(line), 80)
            while font.getlength(line) > _SIDE:
                line = shortened(line, len(line) - 1)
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
        row, cells = Row(view, number), []
        for name, kind in schema.items():
            picture, notes = _drawn(row, None if role_of(kind) == "array" else name, 96)
            cell = html.escape(one_line("; ".join([_text(row, name, 120), *notes])))
            if picture is not None:
                cell = f'<img src="{png_url(picture)}" title="{cell}">'
            cells.append(f"<td>{cell}</td>")
        lines.append(f"<tr><th>{number}</th>{''.join(cells)}</tr>")
    # These classes keep MathJax from reading users' dollar signs as formulas.
    return '<div class="tex2jax_ignore mathjax_ignore">' + "\n".join(lines) + "</table></div>"
