"""Sweeps, on this machine's cores or on an executor's workers."""

from __future__ import annotations

import json
import queue
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import BrokenExecutor, Executor, Future
from contextlib import closing
from itertools import islice
from typing import TYPE_CHECKING, Any, Protocol, cast, runtime_checkable

from gradwire import _core
from gradwire._inputs import Path, Scenario, path_text, scenario_value, to_json
from gradwire._progress import OnProgress, progress_bar

if TYPE_CHECKING:
    from pandas import DataFrame

# Enough to keep a large cluster busy, without handing a million tasks to its scheduler at once.
_MOST_IN_FLIGHT = 10_000


@runtime_checkable
class _DaskClient(Protocol):
    """Its futures are used directly: the executor that it offers can fail a point whose worker dies just after it."""

    def submit(self, function: Callable[[str], str], task: str, /, *, pure: bool) -> Any: ...
    def cancel(self, futures: Any, /) -> Any: ...


def _run_task(task: str) -> str:
    """What a worker runs. It is a Python function so that it can be pickled by name."""
    return _core.run_sweep_task(task)


def _rows_of(future: Future[str], task: str) -> str:
    try:
        return future.result()
    except BrokenExecutor:
        raise
    except Exception as error:
        return _core.lost_sweep_task(task, f"the worker gave no result: {error!r}")


def _submit(executor: Executor | _DaskClient, task: str) -> Future[str]:
    if isinstance(executor, _DaskClient):
        return cast("Future[str]", executor.submit(_run_task, task, pure=False))
    return executor.submit(_run_task, task)


def _cancel(executor: Executor | _DaskClient, futures: list[Future[str]]) -> None:
    if not isinstance(executor, _DaskClient):
        for future in futures:
            future.cancel()
    elif futures:
        executor.cancel(futures)


def _run_on(executor: Executor | _DaskClient, log: _core.Sweep, on_progress: OnProgress) -> None:
    pending = log.pending()
    done = log.size() - len(pending)
    waiting = iter(pending)
    running: dict[Future[str], tuple[int, str]] = {}
    ended: queue.SimpleQueue[Future[str]] = queue.SimpleQueue()
    try:
        while done < log.size():
            # A few at a time, so that the first results are saved while the rest are still being handed out.
            for point in islice(waiting, min(16, _MOST_IN_FLIGHT - len(running))):
                task = log.task(point)
                future = _submit(executor, task)
                running[future] = (point, task)
                future.add_done_callback(ended.put)
            must_wait = len(running) == _MOST_IN_FLIGHT or done + len(running) == log.size()
            while must_wait or not ended.empty():
                future = ended.get()
                point, task = running.pop(future)
                log.add(point, _rows_of(future, task))
                done += 1
                on_progress(done, log.size())
                must_wait = False
    finally:
        _cancel(executor, list(running))


def sweep(
    scenario: Scenario,
    grid: Mapping[str, Iterable[Any]],
    *,
    out: Path | None = None,
    columns: Sequence[str] = (),
    executor: Executor | _DaskClient | None = None,
    threads: int | None = None,
    progress: bool | None = None,
) -> DataFrame:
    """Simulates a scenario at every combination of values, and returns the rows in the grid's order.

    A point that fails is a row whose `error` says why.

    Args:
        grid: Dotted scenario keys, each with its values, as in `{"cluster.nodes": [2, 4], "seed": range(100)}`.
        out: A `.csv` or `.jsonl` file. Points are written as they end, and those already in it are not run again.
        columns: Further dotted keys of the result to record, such as `training.communication.days`.
        executor: A `concurrent.futures` executor or a Dask client, whose workers have gradwire. It is left running.
        threads: Without an executor, the points to run at once. The default is one for each core.
        progress: Whether to show a bar. The default is to show it on a terminal or in a notebook.
    """
    import pandas

    if threads is not None and (executor is not None or not 1 <= threads <= 4096):
        raise _core.InputError(f"threads={threads}: give 1 to 4096, or leave it out when there is an executor")
    base = to_json(scenario_value(scenario))
    log = _core.Sweep(base, to_json(grid), [columns] if isinstance(columns, str) else columns, path_text(out))
    with closing(log), progress_bar("sweeping", progress) as on_progress:
        if executor is None:
            log.run_pending(threads or 0, on_progress)
        else:
            _run_on(executor, log, on_progress)
        log.finish()
    for warning in json.loads(log.warnings()):
        warnings.warn(warning, stacklevel=2)
    return pandas.DataFrame(json.loads(log.rows()))
