"""A small crew of asyncio agents under one gate: a scripted model, a subprocess, an HTTP server."""

from __future__ import annotations

import asyncio
import contextlib
import itertools
import sys
import time
from pathlib import Path
from typing import Any

import workticket as wt

POLICY: dict[str, Any] = {
    "ranks": ["ensign", "lieutenant", "commander"],
    "units": {"tokens": {"closes": ["model"]}},
    "classes": {
        "think": {"model": ["*"]},
        "web": {"egress": ["127.0.0.1"]},
        "shell": {"spawn": ["*"]},
        "talk": {"post": ["*"]},
    },
    "rank": {"ensign": {"grants": ["think", "talk", "web"]}, "commander": {"grants": ["shell"]}},
    "kind": {
        "survey": {"cap": {"tokens": 20_000}},
        "build": {"allow": [{"rank": "commander"}], "cap": {"tokens": 200_000}},
    },
    "account": {"crew": {"limit": {"tokens": 1_000_000}, "window": "day"}},
}
CREW = {"scout": "lieutenant", "cadet": "ensign", "builder": "commander"}
REPLY_TOKENS = (310, 420, 380, 450)


class Demo:
    def __init__(self, gate: wt.Gate, port: int) -> None:
        self.gate, self.port = gate, port
        self.script = itertools.cycle(REPLY_TOKENS)
        meter = gate.guard("model", estimate={"tokens": 500}, usage=lambda used: {"tokens": used})
        self.think = meter(self.scripted_model)

    async def scripted_model(self) -> int:
        await asyncio.sleep(0.02)
        return next(self.script)

    async def fetch(self) -> str:
        reader, writer = await asyncio.open_connection("127.0.0.1", self.port)
        with contextlib.closing(writer):
            writer.write(b"GET / HTTP/1.0\r\n\r\n")
            return (await reader.read()).decode().rpartition("\r\n")[2]

    async def admission(self) -> None:
        with self.gate.admit("scout", "survey") as ticket:
            say("scout", f"gets ticket {ticket.id}, with scope {', '.join(ticket.scope)}")
            await self.think()
            say("scout", f"fetches {await self.fetch()!r} for {ticket.spent['tokens']} tokens")

    async def denial(self) -> None:
        say("cadet", f"is denied. {self.gate.decide('cadet', 'build')}")

    async def delegation(self) -> None:
        with (
            self.gate.admit("scout", "survey") as parent,
            parent.delegate("cadet", "survey", scope=["think"], cap={"tokens": 2_000}) as child,
        ):
            await self.think()
            say("cadet", f"may only think; its {child.spent['tokens']} tokens count for scout too")
            try:
                await self.fetch()
            except wt.Refused as refused:
                say("cadet", f"is refused. {refused}")

    async def budget(self) -> None:
        with self.gate.admit("scout", "survey", cap={"tokens": 2_000}) as ticket:
            try:
                while True:
                    await self.think()
            except wt.Refused as refused:
                say("scout", f"has spent {ticket.spent['tokens']} of 2000 tokens. {refused}")
            ticket.check("post", "ward_room")
            say("scout", "can still post its report")

    async def stop(self) -> None:
        busy = asyncio.Event()
        builder = asyncio.create_task(self.build_for_ever(busy))
        with self.gate.admit("scout", "survey"):
            await busy.wait()
            started = time.perf_counter()
            stop = self.gate.stop("builder", reason="it is looping")
            took = (time.perf_counter() - started) * 1000
            say(
                "captain",
                f"stops builder: {stop.revoked} ticket revoked and saved in {took:.1f} ms",
            )
            await builder
            drained = await stop.wait_async(timeout=30)
            say("captain", "sees its work drained" if drained else f"waits on {stop.in_flight}")
            await self.think()
            say("scout", "was not touched, and goes on thinking")

    async def build_for_ever(self, busy: asyncio.Event) -> None:
        with self.gate.admit("builder", "build"):
            nap = "import time; time.sleep(60)"
            compiler = await asyncio.create_subprocess_exec(sys.executable, "-c", nap)
            say("builder", f"starts process {compiler.pid}, and calls the model in a loop")
            try:
                for step in itertools.count():
                    await self.think()
                    if step == 5:
                        busy.set()
            except wt.Refused as refused:
                say("builder", f"is refused. {refused}")
            say("builder", f"finds its process killed, with status {await compiler.wait()}")

    async def shadow(self) -> None:
        self.gate.set_mode("shadow")
        with self.gate.admit("cadet", "build", observed="admit") as ticket:
            await self.think()
            say("cadet", f"builds after all, but is recorded. {ticket.would_deny}")
        await self.fetch()
        say("nobody", "fetches with no ticket, which is recorded with its call site")


def say(who: str, what: str) -> None:
    print(f"   {who:<8} {what}", flush=True)


async def serve(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    with contextlib.closing(writer):
        await reader.readuntil(b"\r\n\r\n")
        writer.write(b"HTTP/1.0 200 OK\r\n\r\nsector 7 is clear")
        await writer.drain()


async def play(store: Path) -> None:
    async with await asyncio.start_server(serve, "127.0.0.1", 0) as server:
        with wt.Gate(POLICY, store=store) as gate, wt.intercept(gate):
            for name, rank in CREW.items():
                gate.enroll(name, rank=rank, account="crew")
            demo = Demo(gate, server.sockets[0].getsockname()[1])
            scenes = {
                "An admission": demo.admission,
                "A denial": demo.denial,
                "A narrowed delegation": demo.delegation,
                "A budget runs out": demo.budget,
                "A stop ends work in flight": demo.stop,
                "Shadow mode blocks nothing": demo.shadow,
            }
            for number, (title, scene) in enumerate(scenes.items(), 1):
                print(f"\n{number}. {title}")
                await scene()
