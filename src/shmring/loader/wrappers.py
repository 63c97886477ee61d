"""Finding the samplers and datasets inside those that wrap them, since any may follow `set_epoch`."""

from typing import Any

import numpy as np


def epoch_of(holder: Any) -> int | None:
    epoch = getattr(holder, "epoch", None)
    return int(epoch) if isinstance(epoch, int | np.integer) else None


def follows_epoch(holder: Any) -> bool:
    return hasattr(holder, "set_epoch")


def _layers(outer: Any, names: tuple[str, ...], known: list[Any]) -> list[Any]:
    layers, seen = [outer], {id(outer), *map(id, known)}
    for layer in layers:
        for name, value in getattr(layer, "__dict__", {}).items():
            for inner in value if name == "datasets" and isinstance(value, list | tuple) else [value]:
                is_layer = name in names or follows_epoch(type(inner))
                if is_layer and inner is not None and id(inner) not in seen:
                    seen.add(id(inner))
                    layers.append(inner)
    return layers


def datasets_in(dataset: Any) -> list[Any]:
    return _layers(dataset, ("dataset", "datasets"), [])


def samplers_in(sampler: Any, datasets: list[Any]) -> list[Any]:
    """Outermost first."""
    return _layers(sampler, ("batch_sampler", "sampler"), datasets)
