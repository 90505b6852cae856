"""What the page shows of many rows: the columns, thumbnails and lines."""

import json
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from chunkwell.analysis.classes import has_classes
from chunkwell.browser.cache import Cache
from chunkwell.browser.selections import has_histogram
from chunkwell.browser.sources import Browsable
from chunkwell.browser.wire import message_of, scene_json
from chunkwell.display.annotations import annotation_columns, is_overlay
from chunkwell.display.layers import layer_columns, main_column
from chunkwell.display.layouts import has_picture, picture_columns, role_of
from chunkwell.display.masks import COLOURS
from chunkwell.display.rows import UNREADABLE, Row, map_rows
from chunkwell.display.scenes import Framing, scenes_of
from chunkwell.display.values import is_read_for_short_text, short_text
from chunkwell.schema import Column, class_names, traits_of
from chunkwell.util.threads import check_cancelled

TABLE_COLUMNS = 100
_TILES_BUDGET, _MOST_OBJECTS = 64 << 20, 300
_ROWS_TRIED, _ROWS_SPREAD = 8, 32
_CAPTION_COLUMNS, _CAPTION_CHARACTERS, _CELL_CHARACTERS = 3, 80, 200


def columns_json(source: Browsable) -> dict[str, Any]:
    schema = source.view.schema
    return {
        "columns": [
            {
                "name": name,
                "kind": repr(kind),
                "has_classes": has_classes(kind),
                "names_objects": bool(
                    traits_of(kind).classes or traits_of(kind).spatial == "box records"
                ),
                "is_boxes": is_overlay(kind) and traits_of(kind).spatial != "keypoints",
                "is_number": _is_number(kind),
                "has_histogram": has_histogram(kind),
            }
            for name, kind in schema.items()
        ],
        "pictures": [name for name in picture_columns(schema) if _holds_pictures(source, name)],
        "layers": layer_columns(schema),
        "captions": _caption_columns(schema),
        "table_columns": TABLE_COLUMNS,
        "example": _example_query(schema),
    }


def _example_query(schema: dict[str, Column]) -> str:
    for name, kind in schema.items():
        if name.isidentifier() and (first := next(iter(class_names(kind).values()), None)):
            text = first[:_CAPTION_CHARACTERS].replace("'", "''")
            if traits_of(kind).classes:
                return f"'{text}' IN {name} AND len({name}) > 3"
            return f"{name} = '{text}' ORDER BY _row DESC"
    return "_row % 2 = 0 ORDER BY _row DESC LIMIT 100"


def _is_number(kind: Column) -> bool:
    return bool(traits_of(kind).dtype) and getattr(kind, "shape", None) == ()


def _holds_pictures(source: Browsable, name: str) -> bool:
    """Whether a column holds pictures.

    If a tensor's declared shape does not decide this, its first few values do. Where the first rows
    are None, rows spread over the rest of the table are tried.
    """
    (table, _), kind = source.view, source.view.table.schema[name]
    declared = getattr(kind, "shape", None)
    if role_of(kind) != "array" or (declared and None not in declared):
        return True
    spread = range(0, table.length, table.length // _ROWS_SPREAD + 1)
    tried = 0
    for number in dict.fromkeys([*range(min(table.length, _ROWS_TRIED)), *spread]):
        with suppress(*UNREADABLE):
            if has_picture(row := Row(source.view, number), name):
                return True
            if (tried := tried + (row.shape(name) is not None)) == _ROWS_TRIED:
                break
    return not tried and declared is not None


def result_or_error(show: Callable[[], dict[str, Any]]) -> dict[str, Any]:
    """Calls `show`, returning any error as JSON so that it affects only that row or value."""
    try:
        return show()
    except Exception as error:
        check_cancelled()
        return {"error": message_of(error)}


class Tiles:
    """Makes and caches the grid's tiles. A tile here is one row's thumbnail and captions."""

    def __init__(self) -> None:
        self._cache = Cache[str](_TILES_BUDGET, len)

    def json(
        self,
        source: Browsable,
        numbers: Sequence[int],
        picture: str | None,
        side: int,
        captions: list[str],
    ) -> str:
        """Returns the rows' tiles as a JSON list. Without `picture`, each shows its main one."""
        schema = source.view.schema
        key = hash(source.key), source.fingerprint, picture, side, *captions
        tiles = {number: self._cache.get((key, number)) for number in numbers}
        lacking = [number for number, tile in tiles.items() if tile is None]
        shown = picture_columns(schema)[:1] if picture is None else [picture]
        wanted = dict.fromkeys(
            [*shown, *layer_columns(schema), *annotation_columns(schema), *captions]
        )

        def show(row: Row) -> str:
            tile = result_or_error(partial(_picture, row, picture, side))
            tile["captions"] = [result_or_error(partial(_caption, row, name)) for name in captions]
            tile["has_failed"] = bool(row.failures) or _has_error([tile, *tile["captions"]])
            text = json.dumps({"row": row.number, **tile})
            return text if tile["has_failed"] else self._cache.keep((key, row.number), text)

        tiles.update(zip(lacking, map_rows(show, source.view, lacking, list(wanted)), strict=True))
        return f"[{','.join(tiles[number] or '' for number in numbers)}]"


def _caption_columns(schema: dict[str, Column]) -> list[str]:
    """Returns the default captions: label columns, or else one text or number column."""
    kinds = sorted(schema.items(), key=lambda item: traits_of(item[1]).class_names is None)
    labels = [name for name, kind in kinds if has_classes(kind)]
    texts = [name for name, kind in kinds if traits_of(kind).export == "text"]
    numbers = [name for name, kind in kinds if _is_number(kind)]
    return labels[:_CAPTION_COLUMNS] or [*texts, *numbers][:1]


def _has_error(parts: list[dict[str, Any]]) -> bool:
    return any("error" in part for part in parts)


def _caption(row: Row, name: str) -> dict[str, Any]:
    text = short_text(row, name, _CAPTION_CHARACTERS)
    is_label = text is not None and traits_of(row.schema[name]).class_names is not None
    return {"text": text, "colour": row.value(name) % COLOURS if is_label else None}


def _picture(row: Row, picture: str | None, side: int) -> dict[str, Any]:
    tile: dict[str, Any] = {}
    picture = main_column(row) if picture is None else picture
    if picture is not None and has_picture(row, picture):
        role = role_of(row.schema[picture])
        (scene,) = scenes_of(row, picture, Framing(side))
        tile["scene"] = scene_json(scene, role in ("events", "sound"), _MOST_OBJECTS)
        if role in ("video", "sound"):
            tile["badge"] = short_text(row, picture, _CAPTION_CHARACTERS)
    return tile


def lines_json(source: Browsable, numbers: Sequence[int]) -> list[dict[str, Any]]:
    schema = dict(list(source.view.schema.items())[:TABLE_COLUMNS])

    def show(row: Row) -> dict[str, Any]:
        cells = [result_or_error(partial(_cell, row, name)) for name in schema]
        return {"row": row.number, "cells": cells, "has_failed": _has_error(cells)}

    wanted = [name for name, kind in schema.items() if is_read_for_short_text(kind)]
    return list(map_rows(show, source.view, numbers, wanted))


def _cell(row: Row, name: str) -> dict[str, Any]:
    return {"text": short_text(row, name, _CELL_CHARACTERS)}
