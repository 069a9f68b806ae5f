"""The actor that carries trainer events to the supervisor, and its stop request back."""

import asyncio
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class TrainerPlaced:
    node_id: str
    placement_group: Any  # holds the resources of all trainers


class EventQueue:
    def __init__(self, run_name: str) -> None:
        self._run_name = run_name
        self._events: list[Any] = []
        self._stop, self._status_replaced = asyncio.Event(), asyncio.Event()

    def __repr__(self) -> str:
        return f"Run {self._run_name}"

    async def put_event(self, event: Any) -> None:
        self._events.append(event)

    async def drain_events(self, request_stop: bool) -> list[Any]:
        if request_stop:
            self._stop.set()
        events, self._events = self._events, []
        return events

    async def wait_for_stop(self) -> None:
        await self._stop.wait()

    async def show_status(self) -> None:
        """Block until the next call, so that the dashboard lists this task's name: the status."""
        self._status_replaced.set()
        self._status_replaced = replaced = asyncio.Event()
        await replaced.wait()
