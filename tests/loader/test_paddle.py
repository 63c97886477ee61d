"""Against the real Paddle, in a process of its own, since importing it changes what every loader does."""

from importlib.util import find_spec

import pytest
from support import run_script

PROGRAM = """
    import itertools, json, warnings
    warnings.simplefilter("ignore")
    import numpy as np, paddle, shmring

    class Split(paddle.io.IterableDataset):
        def __iter__(self):
            info = paddle.io.get_worker_info()
            return map(np.int64, range(9)[info.id :: info.num_workers] if info else range(9))

    class Noise(paddle.io.Dataset):
        def __len__(self):
            return 8
        def __getitem__(self, index):
            return paddle.rand([1])

    def numbers(batches):
        return [number for batch in batches for number in batch.ravel().tolist()]

    for workers in 0, 2:
        assert sorted(numbers(shmring.DataLoader(Split(), 2, num_workers=workers))) == list(range(9))
        loader, resumed = (
            shmring.DataLoader(
                Noise(), batch_sampler=paddle.io.BatchSampler(Noise(), shuffle=True), num_workers=workers
            )
            for _ in "ab"
        )
        batches = iter(loader)
        head, state = numbers(itertools.islice(batches, 3)), json.dumps(loader.state_dict())
        rest = numbers(batches) + numbers(loader)
        resumed.load_state_dict(json.loads(state))
        assert len(set(head + rest)) == 16 and numbers(resumed) + numbers(resumed) == rest
    print("done")
"""


@pytest.mark.skipif(not find_spec("paddle"), reason="needs Paddle")
def test_its_datasets_are_sharded_seeded_and_resumed():
    assert run_script(PROGRAM) == "done"
