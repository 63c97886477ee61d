"""SageMaker Pipe Mode: a channel is a series of FIFOs, one for each epoch."""

from __future__ import annotations

import json
import os
import time
from collections.abc import Iterator
from pathlib import Path
from weakref import WeakSet, WeakValueDictionary

from ._framing import Reader
from .errors import PipeModeDatasetException
from .inputs import PathInput
from .metrics import metered
from .options import DEFAULT_MAX_RECORD_BYTES, Options, checked_count
from .pipe_state import claim_epoch
from .stream import RecordStream

_POLL_SECONDS = 0.02

# The service starts an epoch only once every descriptor of the last one's FIFO is closed. So a new
# pass closes the one before it, and a forked child, such as a loader's worker, drops its copies.
_latest_reader: WeakValueDictionary[Path, Reader] = WeakValueDictionary()
_fifos: WeakSet[PathInput] = WeakSet()


def _close_inherited_fifos() -> None:
    for fifo in _fifos:
        fifo.close()


os.register_at_fork(after_in_child=_close_inherited_fifos)


class PipeModeDataset(RecordStream[bytes]):
    """The records of a SageMaker Pipe Mode channel, as ``bytes``.

    Each ``iter()`` opens the next epoch's FIFO, and abandons what is left of the epoch before.

    Args:
        channel: A channel whose ``TrainingInputMode`` is ``Pipe``.
        record_format: ``"RecordIO"``, ``"TFRecord"`` or ``"TextLine"``, in any letter case.
        state_dir: Where the next epoch's index is kept. Created if absent.
        pipe_dir: Where the FIFOs appear.
        config_dir: The directory of ``inputdataconfig.json``.
        benchmark: Print the time, bytes and rate of reading when an epoch ends.
        benchmark_records_interval: Print the time and bytes of every so many records; 0 for never.
        max_corrupted_records_to_skip: As for ``read``.
        recordio_dialect: As for ``read``.
        max_record_bytes: As for ``read``.
        pipe_timeout: Seconds to wait for an epoch's FIFO to appear.

    Raises:
        PipeModeDatasetException: The channel is unknown or not in Pipe Mode, or an option is invalid.
    """

    def __init__(
        self,
        channel: str,
        record_format: str = "RecordIO",
        state_dir: str | os.PathLike[str] = "/opt/ml/pipe_state",
        pipe_dir: str | os.PathLike[str] = "/opt/ml/input/data",
        config_dir: str | os.PathLike[str] = "/opt/ml/input/config",
        benchmark: bool = False,
        benchmark_records_interval: int = 0,
        max_corrupted_records_to_skip: int = 0,
        *,
        recordio_dialect: str = "sagemaker",
        max_record_bytes: int = DEFAULT_MAX_RECORD_BYTES,
        pipe_timeout: float = 120.0,
    ) -> None:
        try:
            self._options = Options(
                record_format, recordio_dialect, max_record_bytes, max_corrupted_records_to_skip
            )
            self._interval = checked_count("benchmark_records_interval", benchmark_records_interval)
        except ValueError as error:
            raise PipeModeDatasetException(str(error)) from None
        if not pipe_timeout >= 0:
            raise PipeModeDatasetException(f"pipe_timeout must be zero or more seconds, got {pipe_timeout}")
        _check_channel(Path(config_dir, "inputdataconfig.json"), channel)
        self._channel = channel
        self._state_dir = Path(state_dir).absolute()
        self._fifo_stem = Path(pipe_dir, channel).absolute()
        self._benchmark = benchmark
        self._pipe_timeout = pipe_timeout

    def _raw(self) -> Iterator[bytes]:
        if (previous := _latest_reader.get(self._fifo_stem)) is not None:
            previous.close()
        with claim_epoch(self._state_dir, self._channel) as index:
            fifo = PathInput(f"{self._fifo_stem}_{index}")
            self._wait_for(fifo.name)
            _fifos.add(fifo)
            reader = _latest_reader[self._fifo_stem] = self._options.reader([fifo])
            fifo.open()
        if self._benchmark or self._interval:
            return metered(reader, self._benchmark, self._interval)
        return reader

    def _wait_for(self, path: str) -> None:
        deadline = time.monotonic() + self._pipe_timeout
        while not os.path.exists(path):
            if time.monotonic() >= deadline:
                raise PipeModeDatasetException(
                    f"{path} did not appear within pipe_timeout={self._pipe_timeout:g} seconds "
                    f"(the epoch's index comes from {self._state_dir})"
                )
            time.sleep(_POLL_SECONDS)


def _check_channel(config_file: Path, channel: str) -> None:
    channels = json.loads(config_file.read_bytes())
    if not isinstance(channels, dict) or not all(isinstance(entry, dict) for entry in channels.values()):
        raise PipeModeDatasetException(f"{config_file} should map each channel's name to an object")
    if channel not in channels:
        raise PipeModeDatasetException(
            f"channel {channel!r} is not in {config_file}, which has {[*channels]}"
        )
    mode = channels[channel].get("TrainingInputMode")
    if str(mode).lower() != "pipe":
        raise PipeModeDatasetException(
            f"channel {channel!r} has TrainingInputMode {mode!r} in {config_file}, not 'Pipe'"
        )
