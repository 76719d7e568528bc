"""One Dask task for each chunk of a user's arrays. Dask spends about 3 ms on a task, and a chunk often has ten."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

from dask.core import toposort
from dask.task_spec import DataNode, GraphNode, Task, TaskRef

from kmdr_service.cluster.dask_compat import convert_legacy_graph, cull, is_placed_by_dask
from kmdr_service.data.chunks import Chunk

Key = Any


class ChunkTasks:
    def __init__(self, graph: Mapping[Key, Any], chunks: Sequence[Task]) -> None:
        """Each of `chunks` makes a chunk from results of `graph`, and takes in the tasks that no other one needs."""
        self._source = graph  # whose futures keep persisted blocks on the workers
        nodes = cull(convert_legacy_graph(graph) | {it.key: it for it in chunks}, [it.key for it in chunks])
        owners: dict[Key, int | None] = {task.key: index for index, task in enumerate(chunks)}
        own: list[list[GraphNode]] = [[] for _ in chunks]
        self._shared: dict[Key, GraphNode] = {}
        for key in reversed(toposort(nodes, {key: nodes.keys() & it.dependencies for key, it in nodes.items()})):
            node, owner = nodes[key], owners[key]
            if owner is None or is_placed_by_dask(key, nodes):
                self._shared[key], owner = node, None
            else:
                own[owner].append(node)
            for needed in node.dependencies:
                owners[needed] = owner if owners.get(needed, owner) == owner else None
        self._chunks = [GraphNode.fuse(*tasks) for tasks in own]

    def runs(self, indices: Iterable[int], most: int) -> Iterator[list[int]]:
        """Up to `most` chunks each, which have the same inputs, so that no data moves for the sake of a run."""
        for _, group in itertools.groupby(indices, lambda index: self._chunks[index].dependencies):
            while run := list(itertools.islice(group, most)):
                yield run

    def task(self, key: Key, work: Callable[..., Any], run: Sequence[int], *arguments: Any) -> Task:
        """`work(read, *arguments)`, where `read(index)` computes a chunk of the run. An argument may be a future."""
        chunks = {index: self._chunks[index] for index in run}
        inputs = list(chunks[run[0]].dependencies)
        reader = Task(None, _reader, DataNode(None, (chunks, inputs)), *map(TaskRef, inputs))
        given = (TaskRef(it.key) if isinstance(it, TaskRef) else DataNode(None, it) for it in arguments)
        return Task(key, work, reader, *given)

    def graph(self, tasks: Sequence[Task]) -> dict[Key, GraphNode]:
        """These tasks, and all that they need."""
        return cull(self._shared | {task.key: task for task in tasks}, [task.key for task in tasks])


def _reader(recipe: tuple[dict[int, GraphNode], list[Key]], *values: Any) -> Callable[[int], Chunk]:
    chunks, inputs = recipe
    return lambda index: chunks[index](dict(zip(inputs, values, strict=True)))
