"""Throughput figures, printed under the labels that SageMaker's reader uses."""

from __future__ import annotations

from collections.abc import Iterator
from time import perf_counter_ns


def metered(records: Iterator[bytes], print_totals: bool, interval: int) -> Iterator[bytes]:
    """Yield the records, timing the reads and not what the consumer does between them."""
    count = total_ns = total_bytes = reported_ns = reported_bytes = 0
    try:
        while True:
            started = perf_counter_ns()
            record = next(records, None)
            total_ns += perf_counter_ns() - started
            if record is None:
                return
            count += 1
            total_bytes += len(record)
            if interval and count % interval == 0:
                _report("records", count)
                _report("records read_time_ns", total_ns - reported_ns)
                _report("records read_bytes", total_bytes - reported_bytes)
                reported_ns, reported_bytes = total_ns, total_bytes
            yield record
    finally:
        if print_totals:
            _report("total read_time_ms", total_ns // 1_000_000)
            _report("total read_bytes", total_bytes)
            _report("total read_GB/s", f"{total_bytes / 2**30 / (max(total_ns, 1) / 1e9):.6g}")


def _report(label: str, value: object) -> None:
    print(f"PipeModeDatasetOp::Dataset::Iterator {label}: {value}", flush=True)
