"""Producers that compute each array, where the copy can be avoided altogether."""

from collections.abc import Callable
from typing import Any

import numpy as np

from .channels import Channel, Get, Ours, Put
from .peers import Iceoryx, Standard, address_space


def _computation(channel: Channel) -> Callable[[Any], Any]:
    assert channel.traffic.compute is not None
    return channel.traffic.compute


class Computing(Channel):
    """Mixin that computes an array with unchanged code, and then puts it."""

    def putter(self) -> Put:
        put, compute = super().putter(), _computation(self)
        return lambda _: put((compute(None),))


class OursComputing(Ours):
    """The same unchanged code, inside `emplace`."""

    def putter(self) -> Put:
        emplace, compute = self.queue.emplace, _computation(self)
        return lambda _: emplace(lambda _: (compute(None),))


class StandardComputing(Computing, Standard):
    pass


class IceoryxComputing(Computing, Iceoryx):
    pass


class IceoryxInPlace(Iceoryx):
    """Code that was rewritten to fill the loan, whose shape and dtype both sides know."""

    name = "iceoryx2 in place"

    def _viewer(self) -> Callable[[Any], Any]:
        like, memory = self.traffic.messages[0][0], address_space()
        return lambda sample: np.ndarray(like.shape, like.dtype, memory[sample.payload_ptr :])

    def putter(self) -> Put:
        loan, view, compute, size = self.loaner(), self._viewer(), _computation(self), self.codec.largest

        def put(_: object) -> None:
            sample = loan(size)
            compute(view(sample))
            sample.assume_init().send()

        return put

    def getter(self, consumer: int) -> Get:
        receive, view = self.receiver(), self._viewer()
        return lambda: (view(receive()),)
