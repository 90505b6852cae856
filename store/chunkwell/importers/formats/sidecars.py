"""A JSON file beside each input, named like it: a.json or a.jpg.json beside a.jpg."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

from chunkwell.importers.files import File
from chunkwell.importers.formats.text import load_json
from chunkwell.importers.plan import ImportPlan, Input, Row, Settings, each_input
from chunkwell.schema import Json


def sidecars_of(files: list[File]) -> dict[str, File]:
    """Returns the JSON files that are named like another file, by that file's path."""
    documents = {file.stem: file for file in files if file.suffix == ".json"}
    others = (file for file in files if documents and file.suffix != ".json")
    return {f.path: own for f in others if (own := documents.get(f.path) or documents.get(f.stem))}


def with_sidecars(plan: ImportPlan, files: list[File], settings: Settings) -> ImportPlan:
    """Adds the column `metadata`, with the content of each input's JSON file."""
    sidecars = sidecars_of(files)
    if not (sidecars and plan.has_paths) or "metadata" in plan.schema:
        return plan
    own_inputs = plan.inputs
    found = [sidecars.get(one.origin) for one in each_input(own_inputs())]
    if not any(found):
        return plan

    def row(make: Callable[[], Row | None], file: File) -> Row:
        return {**(make() or {}), "metadata": load_json(file, settings.encoding)}

    def inputs() -> Iterator[Input]:
        for one, file in zip(each_input(own_inputs()), found, strict=True):
            if file:
                stamp = one.stamp and (*one.stamp, file.stamp)
                one = one._replace(make=partial(row, one.make, file), stamp=stamp)
            yield one

    return replace(
        plan,
        schema={**plan.schema, "metadata": Json(nullable=None in found)},
        inputs=inputs,
        used=[*plan.used, *filter(None, found)],
        newer_columns=[*plan.newer_columns, "metadata"],
    )
