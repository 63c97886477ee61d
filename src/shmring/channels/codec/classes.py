"""Which classes pickle treats by its plain rules."""

import copyreg
from collections import namedtuple
from collections.abc import Mapping
from enum import Enum
from types import GetSetDescriptorType, MemberDescriptorType
from typing import Any

_HOOKS = {
    *("__new__", "__class__", "__getattr__", "__getattribute__", "__reduce__", "__reduce_ex__"),
    *("__getstate__", "__setstate__", "__getnewargs__", "__getnewargs_ex__"),
}
_GENERATED_GETNEWARGS = vars(namedtuple("Sample", ""))["__getnewargs__"].__code__


class _Plain:
    pass


def _is_generated_namedtuple(layer: Mapping[str, Any]) -> bool:
    """Whether `namedtuple` wrote the class's two hooks, which then only pass the items on."""
    new = getattr(layer.get("__new__"), "__func__", None)
    return (
        getattr(layer.get("__getnewargs__"), "__code__", None) is _GENERATED_GETNEWARGS
        and getattr(new, "__globals__", {}).get("__name__", "").startswith("namedtuple_")
        and "_fields" in layer
    )


def _has_hooks(layer: Mapping[str, Any]) -> bool:
    has_own_dict = not isinstance(layer.get("__dict__", vars(_Plain)["__dict__"]), GetSetDescriptorType)
    return bool(_HOOKS & layer.keys() or layer.get("__slots__") or has_own_dict)


def is_plain(kind: type) -> bool:
    """Whether pickle would keep just an instance's `__dict__`, or just a namedtuple's items."""
    layers: list[Mapping[str, Any]] = [vars(base) for base in kind.__mro__ if base not in (object, tuple)]
    if issubclass(kind, tuple):
        if kind.__dictoffset__ or not layers or not _is_generated_namedtuple(layers[-1]):
            return False
        layers[-1] = {k: v for k, v in layers[-1].items() if k not in ("__new__", "__getnewargs__")}
        if any("__iter__" in layer for layer in layers):  # pickle gets the items by iterating
            return False
    elif kind.__basicsize__ != _Plain.__basicsize__ or kind.__itemsize__ or not kind.__dictoffset__:
        return False
    return not any(map(_has_hooks, layers))


def plain_slots(kind: type) -> tuple[str, ...] | None:
    """Their names, if pickle would keep just an instance's slots."""
    layers = [vars(base) for base in kind.__mro__[:-1]]
    if kind.__dictoffset__ or any("__slots__" not in layer or _HOOKS & layer.keys() for layer in layers):
        return None
    names = tuple(vars(copyreg)["_slotnames"](kind))
    return names if all(type(getattr(kind, name, None)) is MemberDescriptorType for name in names) else None


def is_plain_enum(kind: type) -> bool:
    """Whether pickle would look its members up in the class."""
    return (
        issubclass(kind, Enum)
        and kind.__reduce_ex__ is Enum.__reduce_ex__
        and type(kind).__call__ is type(Enum).__call__
    )
