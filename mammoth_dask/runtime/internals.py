"""The calls into Dask that it does not promise to keep, and every change made to its tasks.

`contract.py` lists them, with the attributes that the other files only read, and checks them when the plugin starts.
"""

from __future__ import annotations

import sys
import time
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

from dask.task_spec import Task
from dask.typing import Key
from distributed import Scheduler, Worker

from ..graph.nodes import Node
from ..graph.tasks import Label

if TYPE_CHECKING:
    from distributed.scheduler import TaskState, WorkerState

RESOURCE = "mammoth@"
"""Each worker holds one resource, whose name is this prefix and its address. A task that needs it is pinned there."""
_OWNER = "fire-and-forget"
"""The client whose tasks Dask releases as soon as they end."""


def _stimulus() -> str:
    return f"mammoth-{time.time()}"


def scheduler_time(worker: Worker) -> float:
    """Return the time by the scheduler's clock. Plain graphs report their tasks too, so this must never fail."""
    return time.time() + getattr(worker, "scheduler_delay", 0)


def add_handler(server: Any, name: str, handler: Callable[..., Any]) -> None:
    """Let other processes call a function on the scheduler or a worker, through Dask's own connections."""
    server.handlers[name] = handler


def label_of(task: TaskState) -> Label | None:
    """Return the label of one of our tasks, or None for any other task."""
    if type(task.run_spec) is Node:
        return task.run_spec.args[0]
    return None


def is_ready(task: TaskState) -> bool:
    """Whether a task has its inputs and no worker yet. A plugin sees this just before Dask chooses the worker."""
    return task.state == "waiting" and not task.waiting_on


def set_priority(task: TaskState, template: tuple[float, ...], order: float) -> None:
    """Set a task's place in its graph. From `template` it takes the user's priority and the age of the graph."""
    task.priority = (*template[:2], order)


def is_pinned(task: TaskState) -> bool:
    """Whether a task is restricted to one worker by us."""
    return any(name.startswith(RESOURCE) for name in task.resource_restrictions or ())


def pin(task: TaskState, worker: WorkerState | None) -> None:
    """Restrict a task that is not processing to one worker, or free it. A user's own restrictions stand."""
    if task.worker_restrictions or task.host_restrictions:
        return
    if task.resource_restrictions and not is_pinned(task):
        return
    if worker and RESOURCE + worker.address in worker.resources:
        task.resource_restrictions = {RESOURCE + worker.address: 1}
    else:
        task.resource_restrictions = None


def prefer(task: TaskState, worker: WorkerState) -> None:
    """Send a task that is not processing to a worker, or anywhere if that one is gone."""
    if not (task.worker_restrictions or task.host_restrictions or task.resource_restrictions):
        task.worker_restrictions = {worker.address}
        task.loose_restrictions = True


def drop_preference(task: TaskState) -> None:
    """Let a task that only prefers some workers go to any."""
    if task.loose_restrictions:
        task.worker_restrictions = None


def forget_resource(scheduler: Scheduler, address: str) -> None:
    """Remove the empty record that Dask keeps of a lost worker's resource."""
    if not scheduler.resources.get(RESOURCE + address):
        scheduler.resources.pop(RESOURCE + address, None)


def reschedule(scheduler: Scheduler, tasks: Iterable[TaskState]) -> None:
    """Take tasks from their workers or queues, so that they are placed anew."""
    scheduler.transitions({task.key: "released" for task in tasks}, _stimulus())


def start(scheduler: Scheduler, tasks: Iterable[TaskState]) -> None:
    """Start new tasks in this order. Dask has chosen its own by the time that it tells plugins of a graph."""
    for task in tasks:
        if task.state == "released":  # starting an earlier one may have started it too
            scheduler.transitions({task.key: "waiting"}, _stimulus())


def new_task(scheduler: Scheduler, spec: Task, priority: tuple[float, ...]) -> TaskState:
    """Add a task that has no inputs and that Dask will forget when it ends. It does not start yet."""
    task = scheduler.new_task(spec.key, spec, "released")
    task.priority = priority
    scheduler.client_desires_keys([spec.key], _OWNER)
    return task


def submit(scheduler: Scheduler, spec: Task, worker: WorkerState, before: TaskState) -> None:
    """Run a task that has no inputs, by preference on `worker`, ahead of all tasks as urgent as `before`."""
    user_priority, *rest = before.priority or (0,)
    task = new_task(scheduler, spec, (user_priority - 1, *rest))
    task.group.span_id = before.group.span_id  # without one, the heartbeat that reports it closes its worker
    prefer(task, worker)
    start(scheduler, [task])


def withdraw(scheduler: Scheduler, keys: Iterable[Key]) -> None:
    """Cancel tasks that `new_task` made."""
    scheduler.client_releases_keys([key for key in keys if key in scheduler.tasks], _OWNER, _stimulus())


def forget(scheduler: Scheduler, tasks: Iterable[TaskState]) -> None:
    """Remove tasks from the scheduler, with those of their ancestors that nothing else needs."""
    scheduler.transitions({task.key: "forgotten" for task in tasks}, _stimulus())


def raise_adaptive_target(scheduler: Scheduler, wanted: Callable[[Any], int]) -> None:
    """Make an adaptive cluster ask for at least `wanted` workers. Dask counts only the few tasks that are ready."""
    original = scheduler.adaptive_target

    def adaptive_target(target_duration: Any = None) -> int:
        return max(original(target_duration), wanted(target_duration))

    scheduler.adaptive_target = adaptive_target  # type: ignore[method-assign]
    add_handler(scheduler, "adaptive_target", adaptive_target)


def forget_history(scheduler: Scheduler, results: Iterable[TaskState]) -> None:
    """Make results plain data, so that the scheduler can forget how they were made. They cannot be recomputed."""
    parents = set()
    for task in results:
        for parent in task.dependencies:
            parent.dependents.discard(task)
            parents.add(parent)
        task.run_spec = None
        task.dependencies.clear()
        task.group.dependencies.clear()
    forget(scheduler, [task for task in parents if not task.dependents and not task.who_wants])


def forget_recipes(dask_worker: Worker) -> None:
    """Make a worker forget how its results were made. It would keep every ancestor, with its observations."""
    state = dask_worker.state
    ancestors = list[Any]()
    for task in state.tasks.values():
        if task.state == "memory":
            for parent in task.dependencies:
                parent.dependents.discard(task)
            ancestors += task.dependencies
            task.dependencies.clear()
            task.run_spec = None

    while ancestors:
        task = ancestors.pop()
        if task.state == "released" and not task.dependents:
            recommended, _ = state._transition(task, "forgotten", stimulus_id=_stimulus())
            ancestors += recommended


def add_page(scheduler: Scheduler, name: str, build: Callable[[Scheduler, Any], None]) -> None:
    """Add a page to the dashboard, if there is one, in its frame and in its menu."""
    bokeh = sys.modules.get("bokeh.server.tornado")
    if not bokeh:
        return
    served = [each for each in scheduler.http_application.applications if isinstance(each, bokeh.BokehTornado)]
    if not served:
        return
    from distributed.dashboard.components.scheduler import env
    from distributed.dashboard.core import BokehApplication

    dashboard = next(each for each in served if "/status" in each.app_paths)
    template = env.get_template("simple.html")
    build_status_page = dashboard.applications["/status"].application.handlers[0]._func
    frame = build_status_page.args[1]  # the variables of the template that all pages share

    def framed(scheduler: Scheduler, _: Any, document: Any) -> None:
        build(scheduler, document)
        document.template = template
        document.template_variables.update(frame)

    application = BokehApplication({f"/{name}": framed}, scheduler, prefix=dashboard.prefix)
    application.initialize(scheduler.loop)
    scheduler.loop.add_callback(getattr(application, "start_async", application.start))
    scheduler.http_application.add_application(application)
    frame["pages"].append(name)
