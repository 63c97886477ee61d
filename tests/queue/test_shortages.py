"""When memory, address space or descriptors run short, the call says so and no message is lost."""

from support import run_script, with_mounts


def test_a_docker_sized_dev_shm_limits_only_named_queues():
    code = """
        import numpy as np, shmring
        big = np.ones(100 << 20, np.uint8)
        unnamed, named = shmring.Queue(), shmring.Queue(name="small")
        unnamed.put(big)
        named.put("before")
        try:
            named.put(big)
        except OSError as error:
            print(error.strerror)
        for size in 60, 30, 50:  # each needs the memory that the one before left idle
            named.put(big[: size << 20])
            print(*map(len, named.get_many(2)))
        print(unnamed.get().all())
    """
    assert run_script(code, *with_mounts("mount -t tmpfs -o size=64m none /dev/shm")).splitlines() == [
        "not enough space in /dev/shm for 104,857,600 more bytes (No space left on device)",
        f"6 {60 << 20}",
        f"{30 << 20}",
        f"{50 << 20}",
        "True",
    ]


def test_few_descriptors_limit_queues_but_not_arrays():
    code = """
        import resource, numpy as np, shmring
        resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))
        queues = []
        try:
            while True:
                queues.append(shmring.Queue())
        except OSError as error:
            print(error.strerror)
        queues[0].put_many(np.ones(9000) for _ in range(500))
        print(len(queues) > 25, len(queues[0].get_many(999)))
    """
    assert run_script(code).splitlines() == ["Too many open files", "True 500"]


def test_an_address_space_limit_is_named_and_loses_no_message():
    code = """
        import os, resource, numpy as np, shmring
        queue, array = shmring.Queue(), np.ones(200 << 20, np.uint8)
        queue.put(array)
        used = int(open("/proc/self/statm").read().split()[0]) * os.sysconf("SC_PAGE_SIZE")
        resource.setrlimit(resource.RLIMIT_AS, (used + (50 << 20), -1))
        for call in lambda: queue.put(array), queue.get:
            try:
                call()
            except MemoryError as error:
                print(str(error).split(" for ")[0])
        resource.setrlimit(resource.RLIMIT_AS, (-1, -1))
        print(queue.get().all(), queue.empty(), queue.stats()["committed_bytes"] < 201 << 20)
    """
    assert run_script(code).splitlines() == ["not enough address space"] * 2 + ["True True True"]
