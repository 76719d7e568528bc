"""Every use of Dask's private or undocumented parts. test_dask_compat.py tries each on a real cluster."""

import asyncio
import math
import uuid
from collections.abc import Awaitable, Callable, Iterator, Mapping
from typing import Any

from dask._task_spec import convert_legacy_graph as convert_legacy_graph
from dask._task_spec import cull as cull
from dask.utils import key_split
from distributed.comm.addressing import get_address_host
from distributed.comm.core import Comm, connect
from distributed.protocol.pickle import dumps
from distributed.spans import SpansSchedulerExtension
from distributed.system import MEMORY_LIMIT as MEMORY_LIMIT  # the host's memory, or its cgroup's
from distributed.utils import format_dashboard_link
from distributed.worker_state_machine import UnpauseEvent

Handler = Callable[[Comm], Awaitable[None]]


def is_connected(client: Any) -> bool:
    return bool(client.status == "running")


def _call_scheduler(client: Any, method: str, seconds: float, **arguments: Any) -> Any:
    """Raises TimeoutError after `seconds`. The client's own methods have no time limit."""
    if not is_connected(client):
        raise ConnectionError("the connection to the scheduler is lost")
    return client.sync(getattr(client.scheduler, method), callback_timeout=seconds, **arguments)


def scheduler_info(client: Any, seconds: float, n_workers: int = -1) -> Any:
    return _call_scheduler(client, "identity", seconds, n_workers=n_workers)


def logged_events(client: Any, topic: str, seconds: float) -> list[Any]:
    return [message for _, message in _call_scheduler(client, "events", seconds, topic=topic)]


def register_plugin(client: Any, plugin: Any, seconds: float) -> None:
    _call_scheduler(client, "register_worker_plugin", seconds, plugin=dumps(plugin), name=plugin.name, idempotent=False)


def dashboard_link(address: str, info: Mapping[str, Any]) -> str:
    return str(format_dashboard_link(get_address_host(address), info["services"]["dashboard"]))


def never_held_back(name: str) -> str:
    """A first part for a task's key. The scheduler holds tasks back from busy workers only if their group is large.

    A loose restriction to some worker has that effect too, but such a task is not given to a worker that joins later.
    """
    return f"{name}-{uuid.uuid4().hex}"


def is_placed_by_dask(key: Any, nodes: Mapping[Any, Any]) -> bool:
    """A shuffle's barrier, and the tasks that follow it, run on workers of its own choosing."""
    return any(nodes[it].block_fusion for it in nodes.keys() & {key, *nodes[key].dependencies})


def clear_key_cache() -> None:
    """Dask caches the prefixes of 100,000 task keys."""
    key_split.cache_clear()


class _NoSpans(SpansSchedulerExtension):
    def observe_tasks(self, *_: Any, **__: Any) -> dict[Any, Any]:
        return {}

    def heartbeat(self, *_: Any, **__: Any) -> None:
        pass


def disable_spans(scheduler: Any) -> None:
    """Spans keep a record of every submission and task group, and no setting bounds that."""
    scheduler.extensions["spans"] = _NoSpans(scheduler)


def worker_specs(cluster: Any) -> dict[Any, Any]:
    """The workers that a local cluster is to have, by name. `scale` starts those that are added here."""
    specs: dict[Any, Any] = cluster.worker_spec
    return specs


def add_worker_spec(cluster: Any, name: int, environment: Mapping[str, str]) -> None:
    """The cluster's usual worker, with these variables."""
    cluster.worker_spec[name] = cluster.new_spec | {"options": cluster.new_spec["options"] | {"env": environment}}


def is_running(cluster: Any) -> bool:
    """Whether a local cluster has its scheduler and at least one worker."""
    workers = list(cluster.workers.values())
    return cluster.scheduler.status.name == "running" and any(each.status.name == "running" for each in workers)


def close_cluster(cluster: Any, seconds: float) -> None:
    # Dask would try for half a minute to tell a dead scheduler to shut down.
    cluster.shutdown_scheduler = cluster.scheduler.status.name == "running"
    cluster.close(timeout=seconds)


def is_closing(worker: Any) -> bool:
    return worker.status.name in ("closing", "closing_gracefully", "closed")


def cancellation_check(worker: Any) -> Callable[[], bool]:
    """Whether this thread's task is no longer wanted. Dask never interrupts a task, but its worker knows."""
    task = worker.state.tasks[worker.get_current_task()]
    return lambda: task.state not in ("executing", "long-running") or is_closing(worker)


def thread_slots(worker: Any) -> int:
    return int(worker.state.nthreads)


def memory_limit(worker: Any) -> int | None:
    return int(worker.memory_manager.memory_limit or 0) or None


def call_later(worker: Any, seconds: float, callback: Callable[[], object]) -> None:
    """On the worker's event loop, from any thread."""
    worker.loop.add_callback(worker.loop.call_later, seconds, callback)


def task_keys(worker: Any) -> tuple[list[Any], Iterator[Any]]:
    """On the event loop: the tasks that have started, and in their order those that lack only a thread."""
    return [task.key for task in worker.state.executing], (task.key for task in worker.state.ready.sorted())


def start_now(worker: Any, key: Any) -> None:
    """On the event loop: start this waiting task on a further thread, unless the worker is paused for its memory.

    `secede` would start the first in line instead, and have the scheduler take the worker for idle.
    """
    state, task = worker.state, worker.state.tasks[key]
    if not state.running:
        return
    state.ready.remove(task)
    task.priority = (-math.inf, *task.priority)
    state.ready.add(task)
    threads, state.nthreads = state.nthreads, len(state.executing) + 1
    worker.executor._max_workers = max(worker.executor._max_workers, state.nthreads)
    try:
        worker.handle_stimulus(UnpauseEvent(stimulus_id="kmdr-turn"))  # which fills the free threads
    finally:
        state.nthreads = threads


def follow_in_heartbeat(worker: Any, name: str, read: Callable[[], object]) -> None:
    """From any thread. The dictionary is replaced, because a heartbeat may be going through it."""
    worker.loop.add_callback(lambda: setattr(worker, "metrics", worker.metrics | {name: lambda _: read()}))


async def add_to_heartbeat(worker: Any, facts: Mapping[str, object]) -> None:
    """From now on they are among the worker's "metrics" in `scheduler_info`."""
    worker.metrics = worker.metrics | {name: lambda _, value=value: value for name, value in facts.items()}
    if not is_closing(worker):
        await worker.heartbeat()


async def log_event_now(worker: Any, topic: str, message: str) -> None:
    """`Worker.log_event` only queues the message, which is lost if the worker then closes."""
    await worker.scheduler.log_event(topic=topic, msg=message)


async def worker_addresses(worker: Any) -> set[str]:
    """The workers that the scheduler now has. May be awaited on any event loop."""
    asking = asyncio.run_coroutine_threadsafe(worker.scheduler.ncores(), worker.loop.asyncio_loop)
    return set(await asyncio.wrap_future(asking))


def _add_handler(handler: Handler, dask_worker: Any) -> None:
    dask_worker.handlers[f"{handler.__module__}.{handler.__name__}"] = handler


async def open_comm(worker: Any, address: str, handler: Handler) -> Comm:
    """Connect to another worker with the cluster's TLS settings. There, `handler(comm)` gets the other end."""
    comm: Comm = await connect(address, **worker.connection_args)
    try:
        await comm.write({"op": "run", "function": dumps(_add_handler), "args": dumps((handler,))})
        if (reply := await comm.read())["status"] != "OK":
            raise ConnectionError(reply["exception_text"])
        await comm.write({"op": f"{handler.__module__}.{handler.__name__}", "reply": False})
    except BaseException:
        comm.abort()
        raise
    return comm


async def flush(comm: Comm) -> None:
    """Wait until all that was written has left this process. A TCP comm's `write` only buffers it."""
    if (stream := getattr(comm, "stream", None)) and stream.writing():
        await stream.write(b"")
