"""Systems that lack something: queues work there, or the error names what is missing."""

from support import run_script, with_mounts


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
