"""Which classes pickle treats by its plain rules."""

from collections import namedtuple
from collections.abc import Mapping
from types import GetSetDescriptorType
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


def name_of_plain_class(kind: type) -> tuple[str, str] | None:
    """Module and name, if pickle would keep just an instance's `__dict__`, or just a namedtuple's items."""
    layers: list[Mapping[str, Any]] = [vars(base) for base in kind.__mro__ if base not in (object, tuple)]
    if issubclass(kind, tuple):
        if kind.__dictoffset__ or not layers or not _is_generated_namedtuple(layers[-1]):
            return None
        layers[-1] = {k: v for k, v in layers[-1].items() if k not in ("__new__", "__getnewargs__")}
        if any("__iter__" in layer for layer in layers):  # pickle gets the items by iterating
            return None
    elif kind.__basicsize__ != _Plain.__basicsize__ or kind.__itemsize__ or not kind.__dictoffset__:
        return None
    if any(map(_has_hooks, layers)) or type(kind.__module__) is not str:
        return None
    return kind.__module__, kind.__qualname__
