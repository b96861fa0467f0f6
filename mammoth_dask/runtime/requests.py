"""Asking the workers for something, without waiting for ever for one that is frozen."""

import asyncio
from collections.abc import Awaitable, Callable
from concurrent.futures import Future, wait
from typing import Any

from distributed import Client

REPLY_SECONDS = 10.0
"""The longest wait for the workers' replies."""


def begin(client: Client, request: Callable[[], Awaitable[Any]]) -> Future[Any]:
    """Start a request on the client's event loop, and return at once. There, the client's methods return coroutines."""

    async def send() -> Any:
        return await request()

    return asyncio.run_coroutine_threadsafe(send(), client.loop.asyncio_loop)  # type: ignore[union-attr]


def run_on_workers(client: Client, function: Callable[..., Any]) -> None:
    """Call a function on every worker, and ignore its errors."""
    request = begin(client, lambda: client.run(function, on_error="ignore"))
    wait([request], REPLY_SECONDS)


class Survey:
    """Puts one question to each worker of a cluster, once, however many times its answers are asked for."""

    def __init__(self, question: Callable[[Client, str], Awaitable[Any]]) -> None:
        self.question = question
        self.requests: dict[str, Future[Any]] = {}

    def answers(self, client: Client, workers: list[str]) -> dict[str, Any]:
        """Return the answers of these workers, by address.

        A worker that was lost is left out. So is one that is slow to reply, until a call finds that it has.
        """
        new = {address: self._ask(client, address) for address in workers if address not in self.requests}
        wait(new.values(), REPLY_SECONDS)
        requests = self.requests | new
        self.requests = {address: requests[address] for address in workers}

        answers = {}
        for address, request in self.requests.items():
            if request.done() and not request.exception():
                answers[address] = request.result()
        return answers

    def _ask(self, client: Client, address: str) -> Future[Any]:
        return begin(client, lambda: self.question(client, address))


async def run_on_worker(client: Client, address: str, function: Callable[..., Any], *arguments: Any) -> Any:
    """Return what a function returns on one worker."""
    replies = await client.run(function, *arguments, workers=[address])
    return replies[address]
