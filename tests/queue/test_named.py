import os
import pickle
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
from support import MIB, PATIENCE, run_script, run_to_end, running

import shmring


def test_a_named_queue_lives_until_it_is_unlinked(name):
    run_script(f"import shmring; shmring.Queue(1, name={name!r}).put(bytes(10**6))")
    queue = shmring.Queue.attach(f"/{name}")
    assert queue.full() and Path("/dev/shm", name).stat().st_mode & 0o777 == 0o600
    queue.unlink()
    assert queue.get_nowait() == bytes(10**6)
    pytest.raises(FileNotFoundError, shmring.Queue.attach, name).match("no queue of this name")


def test_a_named_queue_pickles_as_its_name(name, queue):
    named = shmring.JoinableQueue(name=name)
    queue.put(named)
    copy = queue.get()
    copy.put(1)
    assert type(copy) is shmring.JoinableQueue and pickle.loads(pickle.dumps(named)).get_nowait() == 1


def test_an_unlinked_queue_still_travels_to_a_new_process(name, context):
    queue = shmring.Queue(name=name)
    queue.unlink()
    run_to_end(shmring.Queue.put, queue, 5, context=context)
    assert queue.get_nowait() == 5


def test_unlink_spares_a_newer_queue_of_the_same_name(name):
    old = shmring.Queue(name=name)
    old.unlink()
    new = shmring.Queue(name=name)
    old.close()
    pytest.raises(FileNotFoundError, old.unlink)
    new.close()
    new.unlink()
    pytest.raises(ValueError, shmring.Queue().unlink)


def test_the_last_user_to_leave_gives_spare_memory_back(name):
    with shmring.Queue(name=name) as queue:
        queue.put_many([np.ones(4 * MIB), "kept"])
        queue.get()
    assert Path("/dev/shm", name).stat().st_blocks * 512 < MIB
    assert shmring.Queue.attach(name).get_nowait() == "kept"


def test_a_name_that_exists_is_refused(name):
    shmring.Queue(name=name).put(1)
    pytest.raises(FileExistsError, shmring.Queue, name=name).match(name)
    assert shmring.Queue.attach(name).get_nowait() == 1


@pytest.mark.parametrize("bad", ["", "/", "..", "a/b", "a\0b", "x" * 256])
def test_an_invalid_name_is_refused(bad):
    pytest.raises(ValueError, shmring.Queue, name=bad).match("invalid queue name")
    pytest.raises(ValueError, shmring.Queue.attach, bad)


def set_format(path):
    with path.open("r+b") as file:
        file.seek(8)
        file.write(b"\x63")


@pytest.mark.parametrize(
    ("damage", "reason"),
    [
        (lambda path: path.write_bytes(b"something else" * 1000), "not a queue"),
        (lambda path: os.truncate(path, 0), "not a queue"),
        (lambda path: os.truncate(path, 20), "truncated"),
        (lambda path: os.truncate(path, path.stat().st_size - 1), "truncated"),
        (set_format, "format version"),
        (lambda path: path.chmod(0o620), "another user"),
        pytest.param(
            lambda path: os.chown(path, 12345, -1),
            "another user",
            marks=pytest.mark.skipif(os.geteuid() != 0, reason="needs root"),
        ),
    ],
)
def test_a_segment_that_cannot_be_trusted_is_refused(name, damage, reason):
    shmring.Queue(name=name).put(bytes(MIB))
    damage(Path("/dev/shm", name))
    pytest.raises(OSError, shmring.Queue.attach, name).match(reason)


def test_attaching_during_creation_sees_a_whole_queue_or_none(name):
    def create_again_and_again():
        for _ in range(2000):
            shmring.Queue(7, name=name).unlink()
        shmring.Queue(7, name=name).put("last")

    with running(create_again_and_again) as creator:
        while creator.is_alive():
            with suppress(FileNotFoundError):
                assert not shmring.Queue.attach(name).full()
    assert shmring.Queue.attach(name).get(timeout=PATIENCE) == "last"
