"""What torch's iterator does besides loading: profiler events, and a warning about unsharded streams."""

import warnings
from typing import Any

from torch._C._autograd import _profiler_enabled
from torch.autograd.profiler import record_function

from ..loader.iterator import BatchIterator

_next_batch = BatchIterator.__next__


class TorchIterator(BatchIterator):
    reported_length: int | None = None  # what `len(loader)` found an iterable dataset's length to be
    yielded = 0

    def __next__(self) -> Any:
        if _profiler_enabled():
            # Trace viewers look for torch's names.
            kind = "MultiProcessing" if self._config.num_workers else "SingleProcess"
            with record_function(f"enumerate(DataLoader)#_{kind}DataLoaderIter.__next__"):
                batch = _next_batch(self)
        else:
            batch = _next_batch(self)
        if self.reported_length is not None:
            self.yielded += 1
            if self.yielded > self.reported_length:
                self._warn_of_length()
        return batch

    def _warn_of_length(self) -> None:
        # Programs filter this warning by torch's first words.
        message = (
            f"Length of IterableDataset {self._config.dataset} was reported to be {self.reported_length}"
            f" by len(), but {self.yielded} batches have come from it."
        )
        if self._config.num_workers:
            message += " Each worker reads its own copy, so shard it with get_worker_info()."
        warnings.warn(message, stacklevel=3)
