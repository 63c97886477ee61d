"""Lends file descriptors to whoever receives a message, for as long as the sender lives.

The sender keeps their owners alive until the receiver settles the loan, and hands a descriptor over on
request, from a thread that runs only while there are loans. multiprocessing's own way needs a duplicate
descriptor for each message, serves only related processes, and cannot be asked twice."""

import errno
import os
import socket
import struct
import threading
import time
from contextlib import suppress

Receipt = tuple[bytes, bytes]  # the sender's address, and the secret that names the loan

_REQUEST = struct.Struct("16si")  # the secret, and which descriptor
_SETTLE = -1
_IDLE_SECONDS = 1.0
_BACKLOG = 4096


class _Lender:
    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._listener: socket.socket | None = None
        self.loans: dict[bytes, Loan] = {}

    def forget_parent(self) -> None:
        if self._listener is not None:
            self._listener.close()
        self._lock, self._listener, self.loans = threading.RLock(), None, {}

    def add(self, loan: "Loan") -> Receipt:
        with self._lock:
            if self._listener is None:
                self._start()
            assert self._listener is not None
            secret = os.urandom(16)
            self.loans[secret] = loan
            return self._listener.getsockname(), secret

    def _start(self) -> None:
        listener = self._listener = socket.socket(socket.AF_UNIX)
        try:
            listener.bind(b"\0queue-loans-" + os.urandom(12).hex().encode())  # such a name leaves no file
            listener.listen(_BACKLOG)
            listener.settimeout(_IDLE_SECONDS)
            threading.Thread(target=self._serve, args=(listener,), name="queue lender", daemon=True).start()
        except BaseException:
            self._listener = None
            listener.close()
            raise

    def _serve(self, listener: socket.socket) -> None:
        while True:
            try:
                with listener.accept()[0] as connection, suppress(OSError, struct.error):
                    self._answer(connection)
            except TimeoutError:
                with self._lock:
                    if not self.loans:
                        self._listener = None
                        return listener.close()
            except OSError:
                time.sleep(0.05)  # no descriptor is free

    def _answer(self, connection: socket.socket) -> None:
        connection.settimeout(_IDLE_SECONDS)
        secret, number = _REQUEST.unpack(connection.recv(_REQUEST.size))
        if number == _SETTLE:
            self.loans.pop(secret, None)
        elif loan := self.loans.get(secret):
            socket.send_fds(connection, [b"y"], [loan.descriptors[number]])
        else:
            connection.send(b"n", socket.MSG_NOSIGNAL)


_lender = _Lender()
os.register_at_fork(after_in_child=_lender.forget_parent)


class Loan:
    """All that one message borrows."""

    def __init__(self) -> None:
        self.receipt: Receipt | None = None
        self.descriptors: list[int] = []
        self._owners: list[object] = []

    def keep(self, owner: object) -> Receipt:
        """Keeps an object alive until the message has been received."""
        self.receipt = self.receipt or _lender.add(self)
        self._owners.append(owner)
        return self.receipt

    def lend(self, descriptor: int, owner: object) -> tuple[Receipt, int]:
        """Returns the arguments for `borrow`."""
        self.descriptors.append(descriptor)
        return self.keep(owner), len(self.descriptors) - 1

    def cancel(self) -> None:
        """For a message that was not sent."""
        if self.receipt:
            _lender.loans.pop(self.receipt[1], None)


def _ask(connection: socket.socket, receipt: Receipt, number: int) -> None:
    address, secret = receipt
    connection.settimeout(None)
    connection.connect(address)
    connection.send(_REQUEST.pack(secret, number), socket.MSG_NOSIGNAL)


def borrow(receipt: Receipt, number: int) -> int | None:
    """Returns a descriptor that the caller must close, or None if the sender has gone."""
    while True:  # a connection that breaks proves nothing, but a dead sender refuses the next
        with socket.socket(socket.AF_UNIX) as connection, suppress(BrokenPipeError, ConnectionResetError):
            try:
                _ask(connection, receipt, number)
            except ConnectionRefusedError:
                return None
            answer, descriptors, _, _ = socket.recv_fds(connection, 1, 1)
            if answer == b"y" and not descriptors:
                raise OSError(errno.EMFILE, os.strerror(errno.EMFILE))
            if answer:
                return descriptors[0] if descriptors else None


def settle(receipt: Receipt) -> None:
    """Tells the sender that the message has been received."""
    with suppress(OSError), socket.socket(socket.AF_UNIX) as connection:
        _ask(connection, receipt, _SETTLE)
