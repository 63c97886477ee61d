"""Memory that the program has shared stays shared, as through multiprocessing's queue."""

import gc
import multiprocessing
import os
import resource
import signal
import subprocess
import threading

import pytest
from support import (
    PATIENCE,
    descriptors,
    python_command,
    run_script,
    run_to_end,
    running,
    unshare,
    wait_until,
)

import shmring

torch = pytest.importorskip("torch")


def shared(*shape):
    return torch.zeros(shape).share_memory_()


def make_models():
    model = torch.nn.Sequential(torch.nn.Linear(64, 64), torch.nn.Linear(64, 64), torch.nn.BatchNorm1d(64))
    model[1].weight = model[0].weight
    base = shared(50, 60)
    return {
        "model": model.share_memory(),
        "views": [base[3:, ::2], base.T, base.view(torch.int32)[7]],
        "bfloat16": shared(9).bfloat16().share_memory_(),
        "leaf": shared(4).requires_grad_(),
        "storage": shared(5).untyped_storage(),
    }


def tensors_in(message):
    storage = torch.empty(0).set_(message["storage"])
    model = message["model"].state_dict().values()
    return [*model, *message["views"], message["bfloat16"], message["leaf"].detach(), storage]


def act(there, back):
    message = there.get(timeout=PATIENCE)
    back.put(message["model"][1].weight is message["model"][0].weight and message["leaf"].requires_grad)
    there.get(timeout=PATIENCE)
    back.put([tensor.tolist() for tensor in tensors_in(message)])
    for tensor in tensors_in(message):
        tensor.fill_(7)


def check_each_side_sees_the_others_writes(make_queue, context):
    there, back, message = make_queue(), make_queue(), make_models()
    with running(act, there, back, context=context):
        there.put(message)
        assert back.get(timeout=PATIENCE) is True
        for tensor in tensors_in(message):
            tensor.fill_(3)
        expected = [tensor.tolist() for tensor in tensors_in(message)]
        there.put("updated")
        assert back.get(timeout=PATIENCE) == expected
    assert all((tensor == 7).all() for tensor in tensors_in(message)[:9] + tensors_in(message)[-4:])


def test_a_shared_model_stays_shared(context):
    check_each_side_sees_the_others_writes(shmring.Queue, context)


def test_multiprocessing_passes_the_same_check():
    check_each_side_sees_the_others_writes(multiprocessing.Queue, multiprocessing.get_context("fork"))


def send_shared(queue):
    queue.put([shared(3000).add_(2)[5:], shared(3).add_(4).untyped_storage()])


def test_a_shared_tensor_outlives_its_sender(queue):
    run_to_end(send_shared, queue)
    tensor, storage = queue.get_nowait()
    assert tensor.tolist() == [2] * 2995 and torch.empty(0).set_(storage).tolist() == [4] * 3


def test_a_received_tensor_can_be_passed_on_shared(queue):
    def relay(target):
        target.put(queue.get(timeout=PATIENCE))
        queue.get(timeout=PATIENCE)

    def increment(source):
        source.get(timeout=PATIENCE).add_(1)

    onward = shmring.Queue()
    with running(relay, onward):
        with running(increment, onward):
            tensor = shared(3)
            queue.put(tensor)
        queue.put("done")
    assert tensor.tolist() == [1, 1, 1]


def test_a_tensor_over_a_mapped_file_crosses_by_value(queue, tmp_path):
    tensor = torch.from_file(str(tmp_path / "file"), shared=True, size=9000).fill_(1)
    queue.put(tensor)
    tensor.zero_()
    assert queue.get_nowait().sum() == 9000


def lender_has_ended():
    return "queue lender" not in [thread.name for thread in threading.enumerate()]


def test_the_sender_lets_go_of_what_was_received_or_never_sent():
    queue, full = shmring.Queue(), shmring.Queue(1)
    full.put(None)
    gc.collect()
    wait_until(lender_has_ended)
    before = descriptors()
    with running(lambda: [queue.get(timeout=PATIENCE).sum() for _ in range(200)]):
        for _ in range(200):
            queue.put(shared(3))
    pytest.raises(shmring.Full, full.put_nowait, shared(3))
    pytest.raises(TypeError, queue.put_many, [shared(3), [shared(3), threading.Lock()]])
    gc.collect()
    wait_until(lambda: lender_has_ended() and descriptors() <= before)


def test_a_receiver_without_a_free_descriptor_loses_nothing(queue):
    def receive():
        wait_until(queue.qsize)
        limits = resource.getrlimit(resource.RLIMIT_NOFILE)
        queue.stats()
        resource.setrlimit(resource.RLIMIT_NOFILE, (0, limits[1]))
        pytest.raises(OSError, queue.get).match("Too many open files")
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
        queue.get_nowait().add_(1)

    queue.put(shared(1))  # loads the modules that receiving needs
    queue.get_nowait()
    with running(receive):
        tensor = shared(3)
        queue.put(tensor)
    assert tensor.tolist() == [1, 1, 1]


def test_a_stopped_sender_delays_no_receiver(queue):
    def send():
        tensor = shared(3)
        queue.put(tensor)
        os.kill(os.getpid(), signal.SIGSTOP)
        assert tensor.tolist() == [1, 1, 1]

    with running(send) as sender:
        os.waitpid(sender.pid, os.WUNTRACED)
        queue.get_nowait().add_(1)
        os.kill(sender.pid, signal.SIGCONT)


def test_a_tensor_stays_shared_across_pid_namespaces(name):
    queue, tensor = shmring.Queue(name=name), shared(3)
    queue.put(tensor)
    receiver = python_command(f"import shmring; shmring.Queue.attach({name!r}).get().add_(1)")
    subprocess.run([*unshare("--pid", "--fork", "--mount-proc"), *receiver], check=True, timeout=PATIENCE)
    assert tensor.tolist() == [1, 1, 1]


def test_an_expanded_shared_tensor_is_not_spelt_out(queue):
    run_to_end(lambda: queue.put(shared(1000).add_(1).expand(100_000, 1000)))
    assert queue.stats()["queued_bytes"] < 10_000
    got = queue.get_nowait()
    assert got.shape == (100_000, 1000) and got[-1].sum() == 1000


@pytest.mark.parametrize("strategy", ["file_descriptor", "file_system"])
def test_a_receiver_without_address_space_gets_the_shared_tensor_later(strategy):
    code = f"""
        import os, resource, shmring, torch
        torch.set_num_threads(1)
        torch.multiprocessing.set_sharing_strategy({strategy!r})
        queue = shmring.Queue()
        queue.put([torch.zeros(1).share_memory_(), torch.zeros(10 << 20)]), queue.get()  # maps the block
        if not os.fork():
            while queue.empty():
                pass
            used = int(open("/proc/self/statm").read().split()[0]) * os.sysconf("SC_PAGE_SIZE")
            resource.setrlimit(resource.RLIMIT_AS, (used + (20 << 20), -1))
            try:
                queue.get()
            except MemoryError:
                resource.setrlimit(resource.RLIMIT_AS, (-1, -1))
                queue.get().add_(1)
            os._exit(0)
        tensor = torch.zeros(10 << 20).share_memory_()
        queue.put(tensor)
        os.wait()
        print(tensor.min().item())
    """
    assert run_script(code) == "1.0"
