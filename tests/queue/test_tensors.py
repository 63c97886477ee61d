from multiprocessing.reduction import ForkingPickler
from types import SimpleNamespace

import pytest
from support import MIB, descriptors, run_script, run_to_end

import shmring

torch = pytest.importorskip("torch")


class Tagged(torch.Tensor):
    pass


DTYPES = sorted({dtype for dtype in vars(torch).values() if isinstance(dtype, torch.dtype)}, key=str)
WRAPPERS = [
    (lambda tensor: [tensor], lambda got: got[0]),
    (lambda tensor: SimpleNamespace(t=tensor), lambda got: got.t),
]


@pytest.fixture(params=WRAPPERS, ids=["native", "pickled"])
def send(request, queue):
    wrap, unwrap = request.param

    def send(tensor):
        queue.put(wrap(tensor))
        return unwrap(queue.get_nowait())

    return send


@pytest.mark.filterwarnings("ignore:ComplexHalf")
@pytest.mark.parametrize("size", [16, 32768])
def test_every_dtype_crosses_bit_for_bit(send, size):
    for dtype in DTYPES:
        if not str(dtype).startswith("torch.q"):
            bits = torch.randint(2 if dtype is torch.bool else 256, (size,), dtype=torch.uint8)
            got = send(bits.view(dtype))
            assert got.dtype is dtype and torch.equal(got.view(torch.uint8), bits)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "make",
    [
        lambda: torch.tensor(3.5, dtype=torch.bfloat16),
        lambda: torch.empty(0, 3),
        lambda: torch.rand(90, 90).T,
        lambda: torch.rand(190, 190)[1::2, ::3],
        lambda: torch.rand(5).expand(900, 5),
        lambda: torch.rand(3000, dtype=torch.cfloat).conj(),
        lambda: torch.rand(3000, requires_grad=True),
        lambda: torch.nn.Parameter(torch.rand(3000)),
        lambda: torch.eye(4).to_sparse(),
    ],
)
def test_tensors_cross_by_value(send, make):
    tensor = make()
    got = send(tensor)
    assert (type(got), got.requires_grad, got.layout) == (type(tensor), tensor.requires_grad, tensor.layout)
    assert torch.equal(got.to_dense(), tensor.to_dense())
    assert tensor.is_sparse or not (tensor.is_shared() or got.is_shared())


def test_layout_identity_and_attributes_survive(send):
    image = torch.rand(2, 3, 40, 40).to(memory_format=torch.channels_last)
    tagged = torch.ones(3)
    tagged.tag = "kept"
    first, second, third = send((image, image, tagged))
    assert first is second and first.stride() == image.stride() and third.tag == "kept"


def test_the_sender_keeps_an_ordinary_tensor(send):
    tensor = torch.ones(9000)
    got = send(tensor)
    tensor.resize_(90_000).zero_()
    assert got.sum() == 9000


def send_tensors(queue):
    queue.put_many({"x": torch.full((9000,), number)} for number in range(200))


def test_tensors_outlive_their_sender_and_cost_no_descriptor(context, queue):
    run_to_end(send_tensors, queue, context=context)
    before = descriptors()
    kept = queue.get_many(200)
    assert [message["x"][-1].item() for message in kept] == list(range(200)) and descriptors() <= before
    assert queue.stats()["leased_bytes"] == 200 * 9000 * 8 and queue.stats()["pickled"] == 0


def test_a_tensor_over_an_emplaced_array_is_handed_over(queue):
    queue.emplace(lambda empty: torch.from_numpy(empty(MIB, "f4")).fill_(2))
    assert queue.stats()["committed_bytes"] < 5 * MIB and queue.get_nowait().sum() == 2 * MIB


def test_a_receiver_need_not_have_imported_torch(name):
    shmring.Queue(name=name).put(torch.arange(3))
    assert run_script(f"import shmring; print(shmring.Queue.attach({name!r}).get())") == "tensor([0, 1, 2])"


def test_a_tensor_whose_storage_was_freed_is_refused(queue):
    view = torch.ones(90_000)[1000:]
    view.untyped_storage().resize_(0)
    pytest.raises(ValueError, queue.put, view).match("freed")


def test_a_tensor_may_have_more_axes_than_an_array(send):
    assert send(torch.ones((1,) * 70)).ndim == 70


def with_attribute(tensor):
    tensor.tag = "kept"
    return tensor


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "dress",
    [
        with_attribute,
        lambda tensor: with_attribute(tensor.as_subclass(Tagged)),
        lambda tensor: torch.nn.Parameter(tensor, requires_grad=False),
    ],
    ids=["attribute", "subclass", "parameter"],
)
def test_subclasses_and_attributes_cross_in_every_dtype(queue, dress):
    for dtype in DTYPES:
        if not str(dtype).startswith("torch.q"):
            bits = torch.randint(2, (16384,), dtype=torch.uint8)
            tensor = dress(bits.view(dtype))
            queue.put(tensor)
            got = queue.get_nowait()
            assert (type(got), got.dtype, vars(got)) == (type(tensor), dtype, vars(tensor))
            assert torch.equal(got.view(torch.uint8), bits) and not tensor.is_shared()


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("size", [0, 3, 9000])
@pytest.mark.parametrize("method", ["untyped_storage", "storage"])
def test_a_storage_crosses_by_value(send, method, size):
    storage = getattr(torch.arange(size), method)()
    got = send(storage)
    assert type(got) is type(storage) and got.tolist() == storage.tolist() and not storage.is_shared()


def test_a_reducer_for_tensors_applies(queue, monkeypatch):
    monkeypatch.setitem(ForkingPickler._extra_reducers, torch.Tensor, lambda tensor: (str, ("reduced",)))
    queue.put([torch.ones(3)])
    assert queue.get_nowait() == ["reduced"]


def test_a_tensor_whose_whole_storage_was_freed_arrives_as_through_pickle(send):
    tensor = torch.ones(3, 4)
    tensor.untyped_storage().resize_(0)
    assert send(tensor).shape == (3, 4)


class TooLarge:
    def __reduce__(self):
        return torch.empty, (1 << 50,)


def test_torchs_own_error_for_no_memory_loses_no_message(queue):
    queue.put(TooLarge())
    pytest.raises(MemoryError, queue.get_nowait).match("still queued")
    assert queue.qsize() == 1


@pytest.mark.parametrize("dress", [with_attribute, lambda tensor: with_attribute(tensor.as_subclass(Tagged))])
@pytest.mark.parametrize("requires_grad", [False, True])
def test_a_slice_of_a_subclass_leaves_the_rest_of_its_storage_behind(queue, dress, requires_grad):
    tensor = dress(torch.rand(90, 3000)[7].requires_grad_(requires_grad))
    queue.put(tensor)
    assert queue.stats()["queued_bytes"] < 13_000
    got = queue.get_nowait()
    assert (type(got), got.tag, got.requires_grad) == (type(tensor), "kept", requires_grad)
    assert torch.equal(got, tensor)
