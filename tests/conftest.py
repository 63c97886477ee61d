import gc
import multiprocessing
import uuid
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings
from support import START_METHODS

import shmring

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")
# Most tests pass closures to their workers; those that take `context` cover the other methods.
multiprocessing.set_start_method("fork", force=True)


@pytest.fixture
def queue():
    with shmring.Queue() as queue:
        yield queue
        if queue.stats()["leased_bytes"]:
            gc.collect()
        assert queue.stats()["leased_bytes"] == 0, "a block was lost"


@pytest.fixture(params=START_METHODS)
def context(request):
    return multiprocessing.get_context(request.param)


@pytest.fixture
def name():
    name = f"test-{uuid.uuid4().hex}"
    yield name
    Path("/dev/shm", name).unlink(missing_ok=True)
