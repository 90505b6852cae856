"""Read-only lists and dicts, for values whose changes would be silently lost or harmful."""

from typing import Any, NoReturn, TypeVar

from chunkwell.errors import UsageError

_Key = TypeVar("_Key")
_Value = TypeVar("_Value")
_LABELS_ADVICE = "label names are read-only; add to them with a writer's add_labels()"


class LabelNames(list[str]):
    def _refuse(self, *_: Any, **__: Any) -> NoReturn:
        raise UsageError(_LABELS_ADVICE)

    __setitem__ = __delitem__ = __iadd__ = __imul__ = _refuse
    append = extend = insert = pop = remove = clear = sort = reverse = _refuse

    def __hash__(self) -> int:  # type: ignore[override]
        return hash(tuple(self))

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (list(self),)


class _FrozenDict(dict[_Key, _Value]):
    _advice: str

    def _refuse(self, *_: Any, **__: Any) -> NoReturn:
        raise UsageError(self._advice)

    __setitem__ = __delitem__ = __ior__ = _refuse
    update = pop = popitem = clear = setdefault = _refuse

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)


class ClassNames(_FrozenDict[int, str]):
    _advice = _LABELS_ADVICE

    def __hash__(self) -> int:  # type: ignore[override]
        return hash(frozenset(self.items()))


class Attrs(_FrozenDict[str, Any]):
    _advice = "ds.attrs is read-only; change w.attrs inside `with ds.writer() as w:`"


class InheritedAttrs(Attrs):
    _advice = "a writer belongs to one process; to change attrs, call ds.writer() in this one"
