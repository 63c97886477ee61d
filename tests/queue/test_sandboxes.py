"""Systems that lack something: queues work there, or the error names what is missing."""

import os
import platform
import shutil
import subprocess

import pytest
from support import PATIENCE, run_script, with_mounts

import shmring

needs_seccomp = pytest.mark.skipif(platform.machine() != "x86_64", reason="the filters are for x86-64")

# Bursts of 32 MiB in messages of very different sizes, through an unnamed and a named queue.
BURSTS = """
    import os, numpy as np, shmring
    from chaos import Chaos
    name = f"test-sandbox-{os.urandom(8).hex()}"
    named = shmring.Queue(name=name)
    attached = shmring.Queue.attach(name)
    named.unlink()
    for there, back in (named, attached), (shmring.Queue(),) * 2:
        for size in 20_000, 1 << 18, 3 << 20, 32 << 20, 70_000:
            count = (32 << 20) // size
            there.put_many(np.full(size, number % 251, np.uint8) for number in range(count))
            assert back.stats()["committed_bytes"] >= count * size
            ends = [(array.min(), array.max()) for array in back.get_many(count)]
            assert ends == [(number % 251,) * 2 for number in range(count)]
        print(back.stats()["committed_bytes"] >> 20, os.fstat(back._hold()[1][0]).st_blocks >> 11)
"""
MAKE_A_QUEUE = """
    import shmring
    try:
        shmring.Queue()
    except OSError as error:
        print(error.strerror)
"""
CHAOS = """
    chaos = Chaos(shmring.Queue(64), 2, 2, 5_000_000, seed=0)
    while chaos.kills < {kills}:
        chaos.strike(0.006)
    assert chaos.finish()[0] and chaos.most_committed < 24 << 20
"""


def sandboxed(refusals):
    return f"\n    import errno, fcntl, sandbox\n    {refusals}"


@needs_seccomp
def test_without_holes_all_sizes_reuse_one_peak():
    output = run_script(sandboxed("sandbox.refuse_holes()") + BURSTS + CHAOS.format(kills=100))
    for line in output.splitlines():
        counted, real = map(int, line.split())
        assert abs(counted - real) <= 2 and 32 <= real <= 2 * 32


@needs_seccomp
@pytest.mark.parametrize(
    "refusals",
    [
        "sandbox.refuse(sandbox.FALLOCATE, errno.EPERM)",
        "sandbox.refuse(sandbox.FALLOCATE, errno.ENOSYS), sandbox.refuse_holes()",
        "sandbox.refuse_nameless_files()",
    ],
)
def test_queues_work_where_a_call_is_refused(refusals):
    code = sandboxed(refusals) + BURSTS + '    print(os.listdir("/dev/shm"))'
    assert run_script(code, *with_mounts("mount -t tmpfs none /dev/shm")).splitlines()[2:] == ["[]"]


@needs_seccomp
def test_without_fallocate_a_full_dev_shm_is_still_an_error_and_no_crash():
    code = """
    import shmring
    queue = shmring.Queue(name="small")
    try:
        queue.put(bytes(9 << 20))
    except OSError as error:
        queue.put(bytes(1 << 20))
        print(len(queue.get()), error.strerror)
    """
    code = sandboxed("sandbox.refuse(sandbox.FALLOCATE, errno.EPERM)") + code
    output = run_script(code, *with_mounts("mount -t tmpfs -o size=4m none /dev/shm"))
    assert output.startswith("1048576 not enough space in /dev/shm")


@needs_seccomp
def test_tensors_cross_where_the_kernel_will_not_copy_for_us():
    pytest.importorskip("torch")
    code = """
    import threading, shmring, torch
    threading.Thread(target=threading.Event().wait, daemon=True).start()
    queue, tensor = shmring.Queue(), torch.rand(900, 900)
    queue.put([tensor, tensor[::2], tensor[:, :2]])
    print(all(map(torch.equal, queue.get(), [tensor, tensor[::2], tensor[:, :2]])))
    """
    assert run_script(sandboxed("sandbox.refuse(sandbox.PROCESS_VM_WRITEV, errno.EPERM)") + code) == "True"


def test_under_gvisor():
    runsc = ["runsc", "--network=none", "--ignore-cgroups", "do", "env"]
    if (
        not shutil.which("runsc")
        or subprocess.run([*runsc, "true"], capture_output=True, timeout=PATIENCE).returncode
    ):
        pytest.skip("needs runsc")
    runsc.append(f"PYTHONPATH={os.path.dirname(shmring.__path__[0])}")
    code = (
        BURSTS
        + '    print(int(open("/proc/meminfo").read().split("Shmem:")[1].split()[0]) >> 10)'
        + CHAOS.format(kills=20)
    )
    if "OFD" in run_script(MAKE_A_QUEUE, *runsc):
        pytest.skip("needs a runsc from 2023 or later")
    named, unnamed, real = (int(line.split()[0]) for line in run_script(code, *runsc).splitlines())
    assert 32 <= named <= 2 * 32 and 32 <= unnamed <= 2 * 32 and abs(named + unnamed - real) <= 4


@needs_seccomp
def test_missing_ofd_locks_are_named():
    refusal = "sandbox.refuse(sandbox.FCNTL, errno.EINVAL, 1, equals=fcntl.F_OFD_SETLK)"
    assert "open file description (OFD) locks" in run_script(sandboxed(refusal) + MAKE_A_QUEUE)


def test_a_missing_proc_is_named():
    assert "need /proc to be mounted" in run_script(MAKE_A_QUEUE, *with_mounts("mount -t tmpfs none /proc"))


@pytest.mark.skipif(os.geteuid(), reason="needs root to become another user")
def test_another_users_queue_is_named_and_an_inherited_one_works(name):
    code = f"""
        import os, numpy as np, shmring
        named, unnamed = shmring.Queue(name={name!r}), shmring.Queue()
        if not os.fork():
            os.setuid(65534)
            for call in lambda: shmring.Queue.attach({name!r}), named.unlink:
                try:
                    call()
                except PermissionError as error:
                    unnamed.put(error.strerror)
            os._exit(0)
        print(os.wait()[1], *unnamed.get_many(2), sep="\\n")
    """
    assert run_script(code).splitlines() == ["0"] + ["the shared memory belongs to another user"] * 2


def test_without_dev_shm_only_named_queues_are_refused():
    code = """
        import shmring
        queue = shmring.Queue()
        queue.put(bytes(10**6))
        try:
            shmring.Queue(name="nowhere")
        except OSError as error:
            print(len(queue.get()), error.strerror)
    """
    output = run_script(code, *with_mounts("mount -t tmpfs none /dev && mknod /dev/null c 1 3"))
    assert output == "1000000 named queues need /dev/shm, which is missing"
