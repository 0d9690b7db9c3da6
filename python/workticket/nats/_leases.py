"""Carries ledgers between a member, which does the arithmetic, and the accounts bucket."""

from __future__ import annotations

import asyncio
import random
import time

from workticket._native import Member
from workticket.nats._streams import Message, Streams, together

_FIRST_BACKOFF, _LONGEST_BACKOFF = 0.002, 0.1
_SHORT_PAUSE = 0.005


class Leases:
    def __init__(self, streams: Streams, member: Member) -> None:
        self._streams, self._member = streams, member
        self._keys: set[str] = set()
        self._position = 0
        self._read_at = self._called_at = time.monotonic()
        self._backoff = _FIRST_BACKOFF
        self.is_stale = False

    async def start(self) -> None:
        """Return once every account has a lease, if only an empty one."""
        for message in await self._streams.accounts.latest():
            self._take(message)
            self._position = max(self._position, message.seq)
        await self.settle()

    async def settle(self) -> None:
        """Write until each account has been written once, or needs no write."""
        written: set[str] = set()
        while swaps := [swap for swap in self._member.review_leases() if swap[0] not in written]:
            written |= await self._write(swaps)

    async def tend(self) -> float:
        """Do what is due, and return how soon to look again."""
        if self.is_stale or time.monotonic() - self._read_at >= self._pause():
            await self._read_changes()
        if swaps := self._member.review_leases():
            await self._write(swaps)
            return 0
        return self._pause()

    def _pause(self) -> float:
        """Answers to a roll call come at once if at all, so the pause grows with its age."""
        if not self._member.is_short():
            return self._member.beat
        return min(max(_SHORT_PAUSE, time.monotonic() - self._called_at), self._member.beat)

    async def _read_changes(self) -> None:
        self.is_stale, self._read_at = False, time.monotonic()
        # Bounded, because a busy fleet may write faster than this reads.
        for _ in range(len(self._keys) + 1):
            message = await self._streams.accounts.at_or_after(self._position + 1)
            if message is None:
                return
            self._position = message.seq
            self._take(message)

    async def _write(self, swaps: list[tuple[str, int, str]]) -> set[str]:
        """Return the keys that were written."""
        results = await together([self._swap(*swap) for swap in swaps])
        lost = [swap[0] for swap, is_written in zip(swaps, results, strict=True) if not is_written]
        if lost:
            await asyncio.sleep(random.uniform(0, self._backoff))
            await together([self._read(key) for key in lost])
        self._backoff = min(2 * self._backoff, _LONGEST_BACKOFF) if lost else _FIRST_BACKOFF
        return {swap[0] for swap in swaps}.difference(lost)

    async def _swap(self, key: str, revision: int, value: str) -> bool:
        written = await self._streams.accounts.swap(key, revision, value.encode())
        if written is None:
            return False
        self._keys.add(key)
        if self._member.confirm(key, written):
            self._called_at = time.monotonic()
            await self._streams.client.publish(self._streams.nudges)
        return True

    async def _read(self, key: str) -> None:
        message = await self._streams.accounts.last(key)
        if message is None:
            self._member.read_ledger(key, 0, b"")
        else:
            self._take(message)
        # A write that this node had not seen is behind it only if the bucket was made afresh.
        self._position = min(self._position, message.seq if message else 0)

    def _take(self, message: Message) -> None:
        self._keys.add(message.key)
        self._member.read_ledger(message.key, message.seq, message.data)
