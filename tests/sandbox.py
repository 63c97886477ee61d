"""Makes this process and its children refuse system calls, as sandboxes do. x86-64 only."""

import ctypes
import errno
import struct

FALLOCATE, MADVISE, FCNTL, MEMFD_CREATE, OPENAT, PROCESS_VM_WRITEV = 285, 28, 72, 319, 257, 311
_LOAD, _IF_EQUAL, _IF_ANY_BIT, _RETURN = 0x20, 0x15, 0x45, 0x06
_ALLOW, _FAIL = 0x7FFF0000, 0x00050000
_SET_SECCOMP, _SET_NO_NEW_PRIVS, _FILTER = 22, 38, 2


def refuse(call, error, argument=None, equals=None, has_bits=None):
    test = (_IF_EQUAL, 0, 1, equals) if has_bits is None else (_IF_ANY_BIT, 0, 1, has_bits)
    condition = [] if argument is None else [(_LOAD, 0, 0, 16 + 8 * argument), test]
    steps = [(_LOAD, 0, 0, 0), (_IF_EQUAL, 0, len(condition) + 1, call), *condition]
    steps += [(_RETURN, 0, 0, _FAIL | error), (_RETURN, 0, 0, _ALLOW)]
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
    program = struct.pack("HP", len(steps), ctypes.addressof(code))
    prctl = ctypes.CDLL(None).prctl
    assert prctl(_SET_NO_NEW_PRIVS, *map(ctypes.c_long, (1, 0, 0, 0))) == 0
    assert prctl(_SET_SECCOMP, ctypes.c_long(_FILTER), program) == 0


def refuse_holes():
    refuse(FALLOCATE, errno.EOPNOTSUPP, 1, has_bits=2)  # FALLOC_FL_PUNCH_HOLE
    refuse(MADVISE, errno.ENOSYS, 2, equals=9)  # MADV_REMOVE


def refuse_nameless_files():
    refuse(MEMFD_CREATE, errno.ENOSYS)
    refuse(OPENAT, errno.EOPNOTSUPP, 2, has_bits=0o20000000)  # O_TMPFILE
