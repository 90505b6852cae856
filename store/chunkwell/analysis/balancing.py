"""Deals rows or groups to parts, so that each part gets its size and its share of every class.

The ranks of a job each work out the same split. So nothing here uses BLAS, or a sum of floats or a
sort of ties whose order could depend on the machine.
"""

from itertools import combinations, cycle, islice

import numpy as np

from chunkwell.util.permutation import derive_key, shuffled, uniform
from chunkwell_encoders.base import Array
from chunkwell_encoders.format.samples import expand_spans

_LARGE_SHARE, _MOST_LARGE = 0.02, 1024
_TRIED_AT_ONCE, _CANDIDATES, _CANDIDATE_ENTRIES = 12, 2048, 1 << 15
_PATIENCE, _MOST_STEPS = 24, 1500
_FEW_GROUPS, _STARTS_FOR_FEW = 40, 8


def deal_rows(classes: Array, targets: Array, key: int) -> Array:
    """Returns each row's part. Parts get exactly their `targets`, and each class's share ±1."""
    totals = np.bincount(classes)
    counts, fractions = np.divmod(totals[:, None] * targets, len(classes))
    left, ties = totals - counts.sum(1), shuffled(derive_key(key, "classes"), len(totals))
    for part in targets.argsort(kind="stable").tolist():
        # Serving the classes with the most rows left first always comes out even (Ryser, 1957).
        order = np.lexsort((ties, -fractions[:, part], -left))
        served = order[: targets[part] - counts[:, part].sum()]
        counts[served, part] += 1
        left[served] -= 1
    rows, parts = shuffled(key, len(classes)), np.empty(len(classes), np.int64)
    narrow = classes.astype(np.min_scalar_type(len(totals)))  # Narrow numbers sort by radix.
    rows = rows[narrow[rows].argsort(kind="stable")]
    parts[rows] = np.tile(np.arange(len(targets)), len(totals)).repeat(counts.reshape(-1))
    return parts


def deal_groups(sizes: Array, owners: Array, classes: Array, targets: Array, key: int) -> Array:
    """Returns each group's part. A row of group `owners[i]` has the class `classes[i]`.

    There must be at least as many groups as parts, and no part stays empty.
    """
    starts = _STARTS_FOR_FEW if len(sizes) <= _FEW_GROUPS else 1
    deals = []
    for start in range(starts):
        order = shuffled(own_key := derive_key(key, start), len(sizes))
        places = np.empty_like(order)
        places[order] = np.arange(len(order))
        deal = _Deal(sizes[order], places[owners], classes, targets, own_key)
        deals.append((deal.cost(), start, deal.parts[places]))
        if deal.is_perfect():
            return deals[-1][2]
    return min(deals, key=lambda one: one[:2])[2]


class _Deal:
    """Deals groups that are in random order, and then exchanges them while that helps.

    Size counts as one more class, the last. The cost is the weighted sum of the squared `_errors`.
    """

    def __init__(
        self, sizes: Array, owners: Array, classes: Array, targets: Array, key: int
    ) -> None:
        self._sizes, self._key, count = sizes, key, int(classes.max(initial=-1)) + 2
        pairs, counts = np.unique(owners * count + classes, return_counts=True)
        of_sizes = np.arange(len(sizes)) * count + count - 1
        at = pairs.searchsorted(of_sizes)
        # An *entry* is a group's count of one class. They are sorted by group.
        self._groups, self._classes = np.divmod(np.insert(pairs, at, of_sizes), count)
        self._counts = np.insert(counts, at, sizes).astype(np.float64)
        self._bounds = self._groups.searchsorted(np.arange(len(sizes) + 1))
        self._totals, rows = np.bincount(self._classes, self._counts), int(sizes.sum())
        self._wanted = self._totals[:, None] * targets / rows
        self._weights = 1 / self._totals.clip(1)
        # Missing a size by a usual group costs more than any class gains. Lone rows never miss it.
        self._weights[-1] = 100 * (len(sizes) / rows) ** 2 + 10 * max(len(owners), 1) / rows**2
        self._weights[-1] += 2.0**20 * (len(sizes) == rows)
        self.parts, self._errors = np.full(len(sizes), -1), -self._wanted
        self._place_large()
        self._place_by_class()
        self._even_out_sizes()
        self._members = np.bincount(self.parts, minlength=len(targets))
        self._fill_empty_parts()
        self._exchange()

    def cost(self) -> float:
        return float((self._errors**2 * self._weights[:, None]).cumsum()[-1])

    def is_perfect(self) -> bool:
        return bool((np.abs(self._errors) <= 0.5).all())

    def _entries(self, groups: Array) -> tuple[Array, Array]:
        """Returns the groups' entries, and for each entry its group's place in `groups`."""
        lengths = self._bounds[groups + 1] - self._bounds[groups]
        return expand_spans(self._bounds[groups], lengths), np.arange(len(groups)).repeat(lengths)

    def _move(self, groups: Array, parts: Array) -> None:
        entries, places = self._entries(groups)
        classes, counts, old = self._classes[entries], self._counts[entries], self.parts[groups]
        was_placed = (old >= 0)[places]
        np.subtract.at(
            self._errors, (classes[was_placed], old[places][was_placed]), counts[was_placed]
        )
        np.add.at(self._errors, (classes, parts[places]), counts)
        self.parts[groups] = parts

    def _spread(self, counts: Array, room: Array, draw: float) -> Array:
        """Cuts groups into runs in proportion to the parts' room. `draw` decides at each cut."""
        ends = (room.clip(0) if room.max() > 0 else self._wanted[-1]).cumsum()
        running = counts.cumsum()
        middles = (running - counts * draw) / running[-1] * ends[-1]
        parts: Array = ends.searchsorted(middles).clip(0, len(ends) - 1)
        return parts

    def _place_large(self) -> None:
        """Puts each large group, from the largest, in a part that it overfills least."""
        large = np.flatnonzero(self._sizes > max(_LARGE_SHARE * self._wanted[-1].min(), 1))
        large = large[(-self._sizes[large]).argsort(kind="stable")][:_MOST_LARGE]
        for group, draw in zip(large[:, None], uniform(self._key, large).tolist(), strict=True):
            entries, _ = self._entries(group)
            classes = self._classes[entries]
            errors = self._errors[classes]
            excess = (errors + self._counts[entries, None]).clip(0) ** 2 - errors.clip(0) ** 2
            costs = (excess * self._weights[classes, None]).cumsum(0)[-1]
            room = (-self._errors[-1]).clip(1) * (costs == costs.min())
            self._move(group, self._spread(np.ones(1), room, draw))

    def _place_by_class(self) -> None:
        """Spreads the unplaced groups of each class, from the rarest, by what the parts lack."""
        rarity = np.append(self._totals[:-1].argsort(kind="stable"), len(self._totals) - 1)
        ranks = rarity.argsort()[self._classes]
        is_rarest = ranks == np.minimum.reduceat(ranks, self._bounds[:-1])[self._groups]
        self._rarest = self._classes[is_rarest]
        entries = np.flatnonzero(is_rarest & (self.parts < 0)[self._groups])
        entries = entries[ranks[entries].argsort(kind="stable")]
        runs = (
            np.split(entries, np.flatnonzero(np.diff(ranks[entries])) + 1) if len(entries) else []
        )
        draws = uniform(derive_key(self._key, "classes"), np.arange(len(runs))).tolist()
        for own, draw in zip(runs, draws, strict=True):
            room = -self._errors[self._classes[own[0]]]
            self._move(self._groups[own], self._spread(self._counts[own], room, draw))

    def _even_out_sizes(self) -> None:
        """Moves small groups out of parts with too many rows, first those of classes in excess."""
        for part in range(self._errors.shape[1]):
            excess = self._errors[-1, part]
            own = np.flatnonzero((self.parts == part) & (self._sizes <= excess))
            own = own[(self._errors[self._rarest[own], part] <= 0).argsort(kind="stable")]
            if len(own := own[self._sizes[own].cumsum() <= excess]):
                self._move(own, self._spread(self._sizes[own], -self._errors[-1], 0.5))

    def _fill_empty_parts(self) -> None:
        for part in np.flatnonzero(self._members == 0):
            spare = np.flatnonzero(self._members[self.parts] > 1)
            self._transfer(spare[[self._sizes[spare].argmin()]], np.array([part]))

    def _transfer(self, groups: Array, parts: Array) -> None:
        np.subtract.at(self._members, self.parts[groups], 1)
        np.add.at(self._members, parts, 1)
        self._move(groups, parts)

    def _exchange(self) -> None:
        pairs = list(combinations(range(len(self._members)), 2))
        patience = len(pairs) * (1 if len(self._sizes) <= _TRIED_AT_ONCE else _PATIENCE)
        fruitless = 0
        for step, pair in enumerate(islice(cycle(pairs), _MOST_STEPS)):
            if fruitless == patience or (not fruitless and self.is_perfect()):
                return
            groups = self._candidates(*pair, derive_key(self._key, "step", step))
            fruitless = 0 if self._try_all_exchanges(groups, *pair) else fruitless + 1

    def _candidates(self, first: int, second: int, key: int) -> Array:
        """Picks groups of two parts: those whose classes the other lacks most, and some others."""
        count = len(self._sizes)
        most = min(max(_CANDIDATE_ENTRIES * count // len(self._groups), 64), _CANDIDATES, count)
        groups = ((key % count + np.arange(most)) % count)[shuffled(key, most)]
        groups = groups[(self.parts[groups] == first) | (self.parts[groups] == second)]
        is_first, (entries, places) = self.parts[groups] == first, self._entries(groups)
        classes, counts = self._classes[entries], self._counts[entries]
        lack = (self._errors[classes, second] - self._errors[classes, first]) * np.where(
            is_first, 1, -1
        )[places]
        changes = (
            self._weights[classes] * counts * (lack + counts) * (classes < len(self._weights) - 1)
        )
        order = np.bincount(places, changes, len(groups)).argsort(kind="stable")
        chosen = [order[is_first[order] == side][: _TRIED_AT_ONCE // 4] for side in (True, False)]
        chosen += [
            np.flatnonzero(is_first == side)[: _TRIED_AT_ONCE // 4] for side in (True, False)
        ]
        every = dict.fromkeys(
            [*np.concatenate(chosen).tolist(), *range(min(len(groups), _TRIED_AT_ONCE))]
        )
        found: Array = groups[list(every)[:_TRIED_AT_ONCE]]
        return found

    def _try_all_exchanges(self, groups: Array, first: int, second: int) -> bool:
        """Moves the best subset of the groups to the other part. Returns whether that helped."""
        if not len(groups):
            return False
        signs, (entries, places) = (
            np.where(self.parts[groups] == first, 1, -1),
            self._entries(groups),
        )
        classes, columns = np.unique(self._classes[entries], return_inverse=True)
        moves = np.zeros((len(groups), len(classes)))
        moves[places, columns] = self._counts[entries] * signs[places]
        weighted, lack = (
            moves * self._weights[classes],
            self._errors[classes, second] - self._errors[classes, first],
        )
        # Bit `i` of a subset's index says whether group `i` moves. Each group doubles the lists.
        changes, moved = np.zeros(1), np.zeros(1, np.int64)
        added = (weighted * (lack + moves)).cumsum(1)[:, -1:]
        for at, sign in enumerate(signs.tolist()):
            changes, moved = np.append(changes, changes + added[0]), np.append(moved, moved + sign)
            together = 2 * (weighted[at + 1 :] * moves[at]).cumsum(1)[:, -1:]
            added = np.concatenate([added[1:], added[1:] + together], 1)
        changes[(moved == self._members[first]) | (-moved == self._members[second])] = np.inf
        if changes[best := int(changes.argmin())] > -1e-7 * self._weights[classes].min():
            return False
        is_moved = best >> np.arange(len(groups)) & 1 == 1
        self._transfer(groups[is_moved], np.where(signs > 0, second, first)[is_moved])
        return True
