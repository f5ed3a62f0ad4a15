"""Two ways to run the same tasks: on threads for arrays in memory, and as a dask graph."""

import itertools
import sys
import uuid
from collections.abc import Callable, Sequence
from typing import Any

import numba
import numpy as np

from xdiff._moments.blocks import Box, split
from xdiff._progress import PATIENCE, progress
from xdiff._threads import Task, result_of, run_all, serial_algebra

#: Less work than this many values is not worth a thread.
_SMALLEST_TASK = 1 << 18
#: More than this many would keep the progress bar still for too long.
_LARGEST_TASK = 1 << 24


class Threads:
    """Runs tasks in the order given, so a task's inputs are always ahead of it in the queue."""

    def __init__(self, arrays: Sequence[Any], cell_axes: int, tile: int) -> None:
        self.arrays, self.shape, values = arrays, arrays[0].shape, arrays[0]
        cells, rest = values.shape[:cell_axes], values.shape[cell_axes:]
        series = int(np.prod(cells))
        threads = numba.config.NUMBA_NUM_THREADS
        tile = min(tile, max(-(-series // (4 * threads)), 4))
        self.cuts = split(cells, tile)
        tasks = min(values.size // _SMALLEST_TASK, max(4 * threads, values.size // _LARGEST_TASK))
        tasks -= tasks % threads if tasks > threads else 0
        alone = threads == 1 and progress.get() is None
        self._inline = alone or (tasks < 2 and series <= tile)
        per_tile = max(tasks // -(-series // tile), 1)
        # Cut where the array is slowest to traverse, so each task reads its own stretch of memory.
        order = np.argsort(-np.abs(values.strides[cell_axes:]), kind="stable")
        cuts = split([rest[axis] for axis in order], -(-int(np.prod(rest)) // per_tile))
        self.cuts += [cuts[place] for place in np.argsort(order)]
        self._tasks: list[Task] = []

    def read(self, box: Box) -> Any:
        return tuple(array[box] for array in self.arrays)

    def call(self, function: Callable[..., Any], *arguments: Any) -> Any:
        if self._inline:
            return function(*arguments)
        self._tasks.append(Task(function, *arguments))
        return self._tasks[-1]

    def compute(self, handles: Sequence[Any]) -> list[Any]:
        run_all(self._tasks)
        return [result_of(handle) for handle in handles]

    def share(self, value: Any) -> Any:
        return value


class Graph:
    """Collects tasks in a dask graph, on the chunks that the arrays share."""

    def __init__(self, arrays: Sequence[Any], cell_axes: int, tile: int) -> None:
        self.arrays, self.shape, self._sources = arrays, arrays[0].shape, list(arrays)
        self._name, self._tasks = f"xdiff-{uuid.uuid4().hex}", {}  # type: ignore[var-annotated]
        self._starts = [np.cumsum((0, *sizes)) for sizes in arrays[0].chunks]
        self.cuts = [
            [slice(int(a), int(b)) for a, b in itertools.pairwise(starts) if b > a]
            for starts in self._starts
        ]
        for axis in reversed(range(cell_axes)):
            self.cuts[axis] = [
                slice(cut.start + part.start, cut.start + part.stop)
                for cut in self.cuts[axis]
                for part in split([cut.stop - cut.start], tile)[0]
            ]
            tile //= max(cut.stop - cut.start for cut in self.cuts[axis])

    def read(self, box: Box) -> Any:
        from dask.task_spec import TaskRef

        index = [
            int(np.searchsorted(starts, cut.start, side="right")) - 1
            for starts, cut in zip(self._starts, box, strict=True)
        ]
        bounds = [starts[i : i + 2] for starts, i in zip(self._starts, index, strict=True)]
        chunks = [TaskRef((array.name, *index)) for array in self.arrays]
        inner = [(cut.start - a, cut.stop - a) for cut, (a, _) in zip(box, bounds, strict=True)]
        return self.call(_parts, np.array(inner), *chunks)

    def call(self, function: Callable[..., Any], *arguments: Any) -> Any:
        from dask import task_spec

        label = getattr(function, "func", function).__name__.strip("_")
        key = (f"{label}-{self._name}", len(self._tasks))
        self._tasks[key] = task_spec.Task(key, function, *arguments)
        return task_spec.TaskRef(key)

    def share(self, value: Any) -> Any:
        """A handle on a value that many tasks need, so that the graph holds it once."""
        from dask.task_spec import DataNode, TaskRef

        key = (f"survey-{self._name}", len(self._tasks))
        self._tasks[key] = DataNode(key, value)
        return TaskRef(key)

    def _graph(self, name: str, tasks: dict[Any, Any]) -> Any:
        from dask.highlevelgraph import HighLevelGraph

        return HighLevelGraph.from_collections(name, {**self._tasks, **tasks}, self._sources)

    def _delayed(self, handle: Any) -> Any:
        from dask.delayed import Delayed
        from dask.task_spec import Alias

        name = f"result-{uuid.uuid4().hex}"
        return Delayed(name, self._graph(name, {name: Alias(name, handle.key)}))

    def compute(self, handles: Sequence[Any]) -> list[Any]:
        with serial_algebra():
            results = _compute(self._delayed(self.call(_listed, *handles)))
        self._tasks, self._name = {}, f"xdiff-{uuid.uuid4().hex}"
        return list(results)

    def read_again(self, after: Any) -> None:
        """Load the chunks anew once ``after`` is done, instead of keeping them all until then."""
        from dask.graph_manipulation import bind

        self.arrays = bind(list(self.arrays), self._delayed(after))
        self._sources += self.arrays

    def to_array(self, handles: Sequence[Any], chunks: Any, dtype: np.dtype[Any]) -> Any:
        import dask.array
        from dask.task_spec import Alias

        name = f"fit-{self._name}"
        keys: Any = itertools.product([name], *(range(len(sizes)) for sizes in chunks))
        tasks = {key: Alias(key, handle.key) for key, handle in zip(keys, handles, strict=True)}
        return dask.array.Array(self._graph(name, tasks), name, chunks, dtype=dtype)


def _compute(work: Any) -> Any:
    """Compute on whichever scheduler the user has set up, and report progress if asked."""
    if (report := progress.get()) is None:
        return work.compute()
    from dask.base import get_scheduler
    from dask.callbacks import Callback

    if client := getattr(get_scheduler(), "__self__", None):
        from distributed import progress as show

        future = client.compute(work)
        try:
            return future.result(PATIENCE)
        except TimeoutError:
            show(future, notebook=False, out=sys.stderr)
            return future.result()
        finally:
            future.release()

    def count(key: Any, result: Any, graph: Any, state: dict[str, Any], worker: Any) -> None:
        report(
            len(state["finished"]),
            sum(len(state[name]) for name in ("finished", "ready", "waiting", "running")),
        )

    with Callback(posttask=count):
        return work.compute()


def _parts(bounds: Any, *chunks: Any) -> tuple[Any, ...]:
    return tuple(chunk[tuple(slice(a, b) for a, b in bounds)] for chunk in chunks)


def _listed(*values: Any) -> tuple[Any, ...]:
    return values
