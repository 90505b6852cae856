"""A stream's options for its rows and batches, which it applies to each version that it reads."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple, cast

from chunkwell.errors import UsageError
from chunkwell.read.derivation import Derivation
from chunkwell.read.tables import Snapshot
from chunkwell.read.views import View, view_with
from chunkwell.stream.batch_builder import BatchBuilder
from chunkwell.stream.order import FullShuffle, InOrder, Order, Sampler, fits_any_version, order_of
from chunkwell.stream.recipe import Recipe
from chunkwell_encoders.forks import delaying_forks

if TYPE_CHECKING:
    from chunkwell.stream.sequences import Sequences


class Reading(NamedTuple):
    """How a stream reads one version."""

    view: View
    builder: BatchBuilder
    order: Order


@dataclass(frozen=True)
class Blueprint:
    derivation: Derivation | None
    pinned: Sequence[bool]
    """For each of the view's `snapshots`, whether it was opened by its tag or number."""
    view_names: Sequence[str] | None
    """The columns of the view that was given. None for a dataset, whose columns may change."""
    columns: Sequence[str] | None
    shaping: tuple[Any, ...]
    """The arguments of `Recipe`, from `transform` to `collate_fn`."""
    skips_errors: bool
    shuffle: bool | str
    sampler: Any
    window_bytes: int
    saved_order: str = ""
    """The order's name in a state that was loaded."""

    def view_of(self, versions: Sequence[Snapshot]) -> View:
        """Makes the stream's dataset or view from other versions. It needs a `derivation`."""
        assert self.derivation
        table = self.derivation.apply(iter(versions))
        return view_with(table, self.view_names or list(table.schema))

    def reading(self, view: View, seed: int) -> Reading:
        recipe = Recipe(view.table, view.chosen(self.columns), *self.shaping, self.skips_errors)  # type: ignore[call-arg]
        builder = BatchBuilder(recipe, seed, self.skips_errors)
        return Reading(view, builder, self.order(builder))

    def order(self, builder: BatchBuilder) -> Order:
        table, shuffle, sampler = builder.recipe.table, self.shuffle, self.sampler
        if sampler is None:
            return self._shuffle(builder) if shuffle else InOrder(table.length)
        if isinstance(sampler, Sampler):
            order = order_of(sampler, table)
            if order.follows_recordings:
                builder.check_can_keep_slots()
                return cast("Sequences", order).shuffled() if shuffle else order
            return order
        if shuffle:
            raise UsageError("your own sampler decides the order, so leave shuffle= out")
        with delaying_forks:
            from chunkwell.stream.sampling import UsersOrder

        return UsersOrder(sampler, table)

    def _shuffle(self, builder: BatchBuilder) -> Order:
        """A saved kind of shuffle comes first: the dataset may have moved to another store."""
        table, saved = builder.recipe.table, self.saved_order
        is_by_window = self.shuffle == "window" or (self.shuffle == 1 and table.remote)
        if saved == FullShuffle.name or not (is_by_window or saved.startswith("window")):
            return FullShuffle(table.length)
        with delaying_forks:
            from chunkwell.stream.window import WindowShuffle

        if order := WindowShuffle.named(saved, table.length):
            return order
        return WindowShuffle.fitting(table, builder.recipe.names, self.window_bytes)

    def check_can_follow(self) -> None:
        if not (self.derivation and self.derivation.is_rule):
            raise UsageError(
                "follow=True takes a dataset, or a query(), windows(), pack(), steps(), nearest() "
                "or concat() of datasets. This view has fixed rows, as any has once it is saved or "
                "pickled. To split a growing dataset, query a column or _id % 10"
            )
        if self.sampler is not None and not fits_any_version(self.sampler):
            raise UsageError(
                "this sampler goes by the row numbers of one version, so cannot be used with "
                "follow=True; use shuffle=, or a sampler that goes by a column"
            )
