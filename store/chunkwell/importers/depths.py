"""Chooses the depth of a source's pictures, so that white has one value in their column."""

from chunkwell.errors import DatasetExistsError
from chunkwell.importers import conventions
from chunkwell.importers.deep_pictures import DECODED_SUFFIXES, is_scaled
from chunkwell.importers.plan import ImportPlan, Settings
from chunkwell.importers.report import note
from chunkwell.importers.target import REPLACE_ADVICE
from chunkwell.schema import traits_of


def settle_depth(plan: ImportPlan, settings: Settings) -> None:
    """Sets `plan.bits`: 8 with `--mode`, and 16 if some pictures must be scaled to that."""
    context = settings.context
    if settings.mode:
        plan.bits = 8
        return
    kinds = [context.columns.get(name) or kind for name, kind in plan.schema.items()]
    modes = {getattr(k, "mode", None) for k in kinds if traits_of(k).export in ("image", "frames")}
    # The rows of an earlier release stay as they are: see `conventions.CHANGED`.
    if modes != {None} or (context.progress and not context.follows(conventions.WHITE)):
        return
    if not context.follows(conventions.SIXTEEN_BITS):
        candidates = (file for file in plan.used if file.suffix in DECODED_SUFFIXES)
        if (deep := next(filter(is_scaled, candidates), None)) is None:
            return
        if context.progress:
            raise DatasetExistsError(
                f"{deep.path} has 9 to 15 bits, so its white would differ from that of the "
                f"dataset's rows. {REPLACE_ADVICE}"
            )
    note("pictures are scaled to 16 bits, so that white is 65535; --mode RGB would give 8", "")
    plan.bits, plan.conventions = 16, [*plan.conventions, conventions.SIXTEEN_BITS]
