"""numpy makes large arrays in the queue while a builder or a collate_fn runs, and code cannot tell."""

import contextvars
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support import MIB, run_script, run_to_end, with_mounts

import shmring

SOURCE = np.arange(1 << 17, dtype=np.float64).reshape(512, 256)


def routes(queue):
    stats = queue.stats()
    return stats["handed_over_bytes"], stats["copied_bytes"]


@pytest.mark.parametrize(
    "compute",
    [
        lambda: SOURCE * SOURCE + 1,
        lambda: np.stack([SOURCE, SOURCE]),
        lambda: np.pad(SOURCE, 3),
        lambda: SOURCE.astype("f4", order="F"),
        lambda: np.sort(-SOURCE, kind="stable").T,
        lambda: SOURCE.astype("M8[s]"),
        lambda: np.array(SOURCE.tolist()),
    ],
)
def test_unchanged_code_is_handed_over(queue, compute):
    queue.emplace(lambda _: {"result": compute()})
    expected = compute()
    assert routes(queue) == (expected.nbytes, 0)
    got = queue.get_nowait()["result"]
    assert got.dtype == expected.dtype and np.array_equal(got, expected)


def test_a_tensor_over_such_an_array_is_handed_over(queue):
    torch = pytest.importorskip("torch")
    queue.emplace(lambda _: torch.from_numpy(SOURCE + 1))
    assert routes(queue) == (MIB, 0) and np.array_equal(queue.get_nowait(), SOURCE + 1)


def test_it_starts_to_work_after_many_small_messages(queue):
    for message in [1] * 50 + [SOURCE] * 3:
        queue.emplace(lambda _, message=message: message + 1)
    assert routes(queue) == (2 * MIB, MIB)


@pytest.mark.parametrize("keep", [lambda array: array, lambda array: array[3:], memoryview])
def test_an_array_that_is_kept_is_copied_and_stays_valid_and_private(keep):
    def build(_):
        array = SOURCE + 1
        assert array.flags.owndata and array.base is None
        kept.append(keep(array))
        return array

    queue, kept = shmring.Queue(), []
    queue.emplace(build)
    assert routes(queue) == (0, MIB)
    queue.get_nowait().fill(-1)
    run_to_end(np.asarray(kept[0]).fill, -2)
    queue.put_many([np.zeros_like(SOURCE)] * 4)
    queue.close()
    assert np.array_equal(np.asarray(kept[0])[3 - len(SOURCE) :], SOURCE[3:] + 1)


def test_a_small_slice_of_a_temporary_is_copied(queue):
    queue.emplace(lambda _: (SOURCE + 1)[:20])
    got = queue.get_nowait()
    assert queue.stats()["leased_bytes"] == got.nbytes and np.array_equal(got, SOURCE[:20] + 1)


@pytest.mark.parametrize("size", [0, 9, 1 << 17, 1 << 19])
def test_resize_works_inside_and_afterwards(queue, size):
    def resized(array):
        array.resize(size, refcheck=False)
        return array

    kept = []
    queue.emplace(lambda _: kept.append(SOURCE + 1) or resized(SOURCE + 1))
    expected = resized(SOURCE + 1)
    assert np.array_equal(queue.get_nowait(), expected) and np.array_equal(resized(kept[0]), expected)


def test_arrays_that_grow_as_they_are_read(queue):
    text = " ".join(["7"] * 100_000)
    queue.emplace(
        lambda _: [np.fromiter(range(100_000), int), np.fromstring(text, sep=" "), np.loadtxt(text.split())]
    )
    assert [array.sum() for array in queue.get_nowait()] == [sum(range(100_000)), 700_000, 700_000]


def test_zeros_and_huge_arrays_stay_lazy(queue):
    kept = []
    queue.emplace(lambda _: kept.extend([np.zeros(40 * MIB, "u1"), np.empty(1024 * MIB, "u1")]))
    assert queue.stats()["committed_bytes"] < MIB


def test_a_function_that_keeps_everything_holds_a_bounded_part_of_the_queue(queue):
    kept = []
    for number in range(200):
        queue.emplace(lambda _, number=number: kept.append(SOURCE + number))
    assert queue.stats()["leased_bytes"] <= 64 * MIB and [array[0, 0] for array in kept] == list(range(200))
    kept.clear()


def test_a_message_above_the_first_budget_is_handed_over_from_the_second_time_on(queue):
    for _ in range(2):
        queue.emplace(lambda _: np.ones(70 * MIB, "u1"))
        assert queue.get_nowait().all()
    assert routes(queue) == (70 * MIB, 70 * MIB)


def test_other_threads_and_later_code_are_untouched(queue):
    def build(_):
        contexts.append(contextvars.copy_context())
        with ThreadPoolExecutor(1) as threads:
            kept.append(threads.submit(SOURCE.copy).result())
            kept.append(threads.submit(contexts[0].run, SOURCE.copy).result())

    kept, contexts = [], []
    queue.emplace(build)
    pytest.raises(ZeroDivisionError, queue.emplace, lambda _: (SOURCE + 1, 1 / 0))
    kept += [SOURCE.copy(), contexts[0].run(SOURCE.copy)]
    assert queue.stats()["leased_bytes"] == 0 and len(kept) == 4


def test_threads_and_nested_calls_each_fill_their_own_queue(queue):
    def work():
        for _ in range(50):
            queue.emplace(lambda _: inner.emplace(lambda _: SOURCE + 1) or SOURCE + 2)

    inner = shmring.Queue()
    threads = [threading.Thread(target=work) for _ in range(2)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert routes(queue) == routes(inner) == (100 * MIB, 0)
    assert {array[0, 0] for array in queue.get_many(100)} == {2}
    assert {array[0, 0] for array in inner.get_many(100)} == {1}


def test_a_child_forked_by_the_builder_uses_its_own_heap(queue):
    def build(_):
        array = SOURCE + 1
        run_to_end(lambda: [np.multiply(array, 0, out=array), [SOURCE + 5 for _ in range(9)]])
        return array

    queue.emplace(build)
    assert np.array_equal(queue.get_nowait(), SOURCE + 1) and queue.stats()["committed_bytes"] < 3 * MIB


def test_a_small_dev_shm_keeps_room_for_messages():
    code = """
        import numpy as np, shmring
        queue, kept = shmring.Queue(name="small"), []
        make = lambda size: np.ones(size << 20, "u1")
        queue.emplace(lambda _: kept.extend(map(make, [1] * 40)) or make(6))
        print(queue.get().sum(), int(np.sum(kept)) >> 20)
    """
    assert run_script(code, *with_mounts("mount -t tmpfs -o size=16m none /dev/shm")) == f"{6 * MIB} 40"


def in_shared_memory(array):
    with open("/proc/self/maps") as maps:
        ranges = (line.split()[0].split("-") for line in maps if "memfd:queue" in line)
        return any(int(start, 16) <= array.ctypes.data < int(end, 16) for start, end in ranges)


class Fresh:
    def __len__(self):
        return 4

    def __getitem__(self, key):
        return SOURCE + key


def stack_and_locate(samples):
    batch = np.stack(samples)
    return batch, in_shared_memory(batch), in_shared_memory(samples[0])


def test_a_collate_fn_builds_in_the_queue_and_the_dataset_does_not(context):
    loader = shmring.DataLoader(
        Fresh(), 2, num_workers=1, collate_fn=stack_and_locate, multiprocessing_context=context
    )
    assert [(batch[:, 0, 0].tolist(), *places) for batch, *places in loader] == [
        ([0, 1], True, False),
        ([2, 3], True, False),
    ]
