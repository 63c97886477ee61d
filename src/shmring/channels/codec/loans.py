"""Lends file descriptors to whoever receives a message, for as long as the sender lives.

The sender keeps their owners alive until the receiver settles the loan, or the message has gone. The receiver
opens a descriptor through /proc, or else asks a thread in the sender, which runs only while there are loans.
multiprocessing's own way needs a duplicate descriptor for each message, serves only related processes, and
cannot be asked twice."""

import errno
import os
import socket
import struct
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

Receipt = tuple[bytes, bytes]  # the sender's address, and the secret that names the loan

_REQUEST = struct.Struct("16si")  # the secret, and which descriptor
_SETTLE = -1
_IDLE_SECONDS = 1.0
_REQUEST_SECONDS = 0.05  # a receiver that takes longer must not delay the others, and asks again
_FEW_LOANS = 16
_BACKLOG = 4096


class Lent(NamedTuple):
    """One descriptor of a loan."""

    receipt: Receipt
    number: int
    pid: int
    descriptor: int
    file: tuple[int, int]


def _identify(file: str | int) -> tuple[int, int]:
    status = os.stat(file)
    return status.st_dev, status.st_ino


class _Lender:
    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._listener: socket.socket | None = None
        self.loans: dict[bytes, Loan] = {}
        self._loans_after_check = 0

    def forget_parent(self) -> None:
        if self._listener is not None:
            self._listener.close()
        self._lock, self._listener, self.loans = threading.RLock(), None, {}

    def add(self, loan: "Loan") -> Receipt:
        if len(self.loans) > 2 * self._loans_after_check + _FEW_LOANS:  # each may hold descriptors
            self._end_orphaned_loans()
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
        check_at = 0.0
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
            if time.monotonic() >= check_at:
                self._end_orphaned_loans()
                check_at = time.monotonic() + _IDLE_SECONDS

    def _end_orphaned_loans(self) -> None:
        """A message that is dropped, or dies with its receiver, is never settled."""
        for secret, loan in self.loans.copy().items():
            with suppress(OSError, MemoryError):  # if in doubt, it stays
                if loan.peek_message and secret not in loan.peek_message():
                    self.loans.pop(secret, None)
        self._loans_after_check = len(self.loans)

    def _answer(self, connection: socket.socket) -> None:
        connection.settimeout(_REQUEST_SECONDS)
        secret, number = _REQUEST.unpack(connection.recv(_REQUEST.size))
        if number == _SETTLE:
            self.loans.pop(secret, None)
        elif loan := self.loans.get(secret):
            rights = socket.SOL_SOCKET, socket.SCM_RIGHTS, struct.pack("i", loan.descriptors[number])
            connection.sendmsg([b"y"], [rights], socket.MSG_NOSIGNAL)  # send_fds ignores its flags
        else:
            connection.send(b"n", socket.MSG_NOSIGNAL)


_lender = _Lender()
os.register_at_fork(after_in_child=_lender.forget_parent)


class Loan:
    """All that one message borrows."""

    def __init__(self) -> None:
        self.receipt: Receipt | None = None
        self.descriptors: list[int] = []
        # Returns the start of the message's block, which holds the receipt until the message has gone.
        self.peek_message: Callable[[], bytes] | None = None
        self._owners: list[object] = []

    def keep(self, owner: object) -> Receipt:
        """Keeps an object alive until the message has been received."""
        self.receipt = self.receipt or _lender.add(self)
        self._owners.append(owner)
        return self.receipt

    def lend(self, descriptor: int, owner: object) -> Lent:
        self.descriptors.append(descriptor)
        return Lent(
            self.keep(owner), len(self.descriptors) - 1, os.getpid(), descriptor, _identify(descriptor)
        )

    def cancel(self) -> None:
        """For a message that was not sent."""
        if self.receipt:
            _lender.loans.pop(self.receipt[1], None)


def _ask(connection: socket.socket, receipt: Receipt, number: int) -> None:
    address, secret = receipt
    connection.settimeout(None)
    connection.connect(address)
    connection.send(_REQUEST.pack(secret, number), socket.MSG_NOSIGNAL)


def _open_through_proc(lent: Lent) -> int | None:
    """This works while the sender is stopped or busy, but not across PID namespaces."""
    path = f"/proc/{lent.pid}/fd/{lent.descriptor}"
    with suppress(OSError):
        if _identify(path) == lent.file:  # opening some other process's file could have effects
            return os.open(path, os.O_RDWR | os.O_NONBLOCK)
    return None


def _request(lent: Lent) -> int | None:
    while True:  # a connection that breaks proves nothing, but a dead sender refuses the next
        with socket.socket(socket.AF_UNIX) as connection, suppress(BrokenPipeError, ConnectionResetError):
            try:
                _ask(connection, lent.receipt, lent.number)
            except ConnectionRefusedError:
                return None
            answer, descriptors, _, _ = socket.recv_fds(connection, 1, 1)
            if answer == b"y" and not descriptors:
                raise OSError(errno.EMFILE, os.strerror(errno.EMFILE))
            if answer:
                return descriptors[0] if descriptors else None


def borrow(lent: Lent) -> int | None:
    """Returns a descriptor that the caller must close, or None if the sender has gone."""
    for fetch in _open_through_proc, _request:
        if (descriptor := fetch(lent)) is not None:
            if _identify(descriptor) == lent.file:
                return descriptor
            os.close(descriptor)
    return None


def settle(receipt: Receipt) -> None:
    """Tells the sender that the message has been received."""
    with suppress(OSError), socket.socket(socket.AF_UNIX) as connection:
        _ask(connection, receipt, _SETTLE)
