"""Every use that the runtime makes of what Dask does not promise. Each has a contract test."""

import time
from collections.abc import Callable, Iterable
from typing import Any

from dask.task_spec import Task
from dask.typing import Key
from distributed import Scheduler, Worker
from distributed.scheduler import TaskState, WorkerState

from ..compiler.nodes import Node
from ..compiler.tasks import Label
from .events import NAME

RESOURCE = "mammoth@"
"""With its address, the name of the one resource that each worker holds."""
_OWNER = "fire-and-forget"


def missing(scheduler: Scheduler) -> list[str]:
    """What this version of Dask lacks."""
    needs = {
        scheduler: "handlers transitions new_task client_desires_keys client_releases_keys running adaptive_target",
        TaskState: "priority resource_restrictions worker_restrictions loose_restrictions run_spec waiting_on",
        Task: "block_fusion",
    }
    return [name for owner, names in needs.items() for name in names.split() if not hasattr(owner, name)]


def _stimulus() -> str:
    return f"mammoth-{time.time()}"


def add_handler(server: Any, name: str, handler: Callable[..., Any]) -> None:
    server.handlers[name] = handler


def label_of(task: TaskState) -> Label | None:
    return task.run_spec.args[0] if type(task.run_spec) is Node else None


def is_ready(task: TaskState) -> bool:
    """Plugins hear of a transition after its effects, but before the transitions that it recommends."""
    return task.state == "waiting" and not task.waiting_on


def set_priority(task: TaskState, like: tuple[float, ...], order: float) -> None:
    """The first two elements are the user's priority and the age of the graph."""
    task.priority = (*like[:2], order)


def is_pinned(task: TaskState) -> bool:
    return any(name.startswith(RESOURCE) for name in task.resource_restrictions or ())


def pin(scheduler: Scheduler, task: TaskState, worker: WorkerState | None) -> None:
    """Restrict a task that is not processing to one worker, or free it. A user's own restrictions stand."""
    if task.worker_restrictions or task.host_restrictions or (task.resource_restrictions and not is_pinned(task)):
        return
    held = worker is not None and RESOURCE + worker.address in worker.resources
    task.resource_restrictions = {RESOURCE + worker.address: 1} if worker and held else None


def prefer(task: TaskState, worker: WorkerState) -> None:
    """Send a task that is not processing to a worker, or anywhere if that one is gone."""
    if not (task.worker_restrictions or task.host_restrictions or task.resource_restrictions):
        task.worker_restrictions, task.loose_restrictions = {worker.address}, True


def forget_resource(scheduler: Scheduler, address: str) -> None:
    if not scheduler.resources.get(RESOURCE + address):
        scheduler.resources.pop(RESOURCE + address, None)


def reschedule(scheduler: Scheduler, tasks: Iterable[TaskState]) -> None:
    scheduler.transitions({task.key: "released" for task in tasks}, _stimulus())


def start(scheduler: Scheduler, tasks: Iterable[TaskState]) -> None:
    """Start new tasks in this order. Dask has chosen its own by the time that it tells plugins of a graph."""
    for task in (task for task in tasks if task.state == "released"):
        scheduler.transitions({task.key: "waiting"}, _stimulus())


def submit(scheduler: Scheduler, node: Task, worker: WorkerState, before: TaskState) -> None:
    """Run a task with no inputs, by preference on `worker`, and forget it when it ends."""
    task = scheduler.new_task(node.key, node, "released")
    task.priority = (before.priority[0] - 1, *before.priority[1:])  # type: ignore[index]
    task.group.span_id = before.group.span_id  # without one, the heartbeat that reports it closes its worker
    prefer(task, worker)
    scheduler.client_desires_keys([node.key], _OWNER)
    scheduler.transitions({node.key: "waiting"}, _stimulus())


def withdraw(scheduler: Scheduler, keys: Iterable[Key]) -> None:
    scheduler.client_releases_keys([key for key in keys if key in scheduler.tasks], _OWNER, _stimulus())


def raise_adaptive_target(scheduler: Scheduler, wanted: Callable[[Any], int]) -> None:
    """Dask counts only the tasks that are ready, which in a wavefront are few."""
    original = scheduler.adaptive_target

    def adaptive_target(target_duration: Any = None) -> int:
        return max(original(target_duration), wanted(target_duration))

    scheduler.adaptive_target = scheduler.handlers["adaptive_target"] = adaptive_target  # type: ignore[method-assign]


def forget_history(keys: Iterable[Key], dask_scheduler: Scheduler) -> None:
    """Make results plain data, so that the scheduler can forget how they were made. They cannot be recomputed."""
    ancestors, plugin = set(), dask_scheduler.plugins.get(NAME)
    for task in filter(None, map(dask_scheduler.tasks.get, keys)):
        if task.state == "memory":
            for parent in task.dependencies:
                parent.dependents.discard(task)
                ancestors.add(parent)
            if plugin:
                plugin.let_go(task)  # type: ignore[attr-defined]
            task.run_spec = None
            task.dependencies.clear()
            task.group.dependencies.clear()
    unwanted = (task for task in ancestors if not task.dependents and not task.who_wants)
    dask_scheduler.transitions({task.key: "forgotten" for task in unwanted}, _stimulus())


def forget_recipes(dask_worker: Worker) -> None:
    """A worker keeps all of a result's ancestors, with their observations, so it would keep every cycle."""
    state, ancestors = dask_worker.state, list[Any]()
    for task in state.tasks.values():
        if task.state == "memory":
            for parent in task.dependencies:
                parent.dependents.discard(task)
            ancestors += task.dependencies
            task.dependencies.clear()
            task.run_spec = None
    while ancestors:
        if (task := ancestors.pop()).state == "released" and not task.dependents:
            ancestors += state._transition(task, "forgotten", stimulus_id=_stimulus())[0]


def add_page(scheduler: Scheduler, name: str, build: Callable[[Scheduler, Any], None]) -> None:
    """Add a page to the dashboard, if there is one, in its frame and in its menu."""
    applications = scheduler.http_application.applications
    if not (dashboard := next((each for each in applications if "/status" in getattr(each, "app_paths", ())), None)):
        return
    from distributed.dashboard.components.scheduler import env
    from distributed.dashboard.core import BokehApplication

    frame = dashboard.applications["/status"].application.handlers[0]._func.args[1]

    def framed(scheduler: Scheduler, _: Any, document: Any) -> None:
        build(scheduler, document)
        document.template = env.get_template("simple.html")
        document.template_variables.update(frame)

    application = BokehApplication({f"/{name}": framed}, scheduler, prefix=dashboard.prefix)
    application.initialize(scheduler.loop)
    scheduler.loop.add_callback(getattr(application, "start_async", application.start))
    scheduler.http_application.add_application(application)
    frame["pages"].append(name)
