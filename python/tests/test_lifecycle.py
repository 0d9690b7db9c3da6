import asyncio
import random

import pytest

from workticket.lifecycle import Key, Lifecycle, WiringError

A, B, C, D = (Key(name) for name in "abcd")


class Recorded(Lifecycle):
    """Its services are their own names, and log "+name" on start and "-name" on stop."""

    def __init__(self):
        super().__init__()
        self.log = []

    def service(self, key, *requires, start=None, stop=None):
        def started(*given):
            assert list(given) == [each.name for each in requires]
            self.log.append("+" + key.name)
            return key.name

        self.add(key, start or started, requires=requires, stop=stop or self.stopped)

    def stopped(self, name):
        self.log.append("-" + name)


@pytest.fixture
def life():
    return Recorded()


def fail(*_):
    raise OSError("broken")


def test_starts_by_dependency_then_registration_and_stops_in_reverse(life):
    life.service(C, B, A)
    life.service(A)
    life.service(B, A)
    life.service(D)
    with life:
        assert life.log == ["+a", "+b", "+c", "+d"]
    assert life.log[4:] == ["-d", "-c", "-b", "-a"]


@pytest.mark.parametrize("seed", range(20))
def test_any_graph_unwinds_exactly_what_started(life, seed):
    rng = random.Random(seed)
    keys = [Key(str(n)) for n in range(30)]
    broken = rng.choice(keys)
    for n in rng.sample(range(30), 30):
        requires = rng.sample(keys[:n], min(n, 3))
        life.service(keys[n], *requires, start=fail if keys[n] is broken else None)
    with pytest.raises(OSError) as caught:
        life.start()
    assert caught.value.__notes__ == [f"while starting {broken.name}"]
    started = [entry for entry in life.log if entry[0] == "+"]
    assert life.log == started + ["-" + entry[1:] for entry in reversed(started)]


def test_a_long_chain_needs_no_recursion(life):
    keys = [Key(str(n)) for n in range(3000)]
    for n in reversed(range(3000)):
        life.service(keys[n], *keys[max(n - 1, 0) : n])
    life.start()
    assert life.log == [f"+{n}" for n in range(3000)]


def test_a_cycle_is_named_before_anything_starts(life):
    life.service(D)
    life.service(A, B)
    life.service(B, C)
    life.service(C, A)
    with pytest.raises(WiringError, match="cycle: a requires b requires c requires a"):
        life.start()
    assert life.log == []


def test_bad_wiring_is_named(life):
    life.service(A, B)
    with pytest.raises(WiringError, match="a requires b, which nothing provides"):
        life.start()
    with pytest.raises(WiringError, match="a is provided twice"):
        life.provide(A, 1)
    with pytest.raises(WiringError, match="at least one key"):
        life.when([], print)
    with pytest.raises(TypeError, match="class or a Key, not 'db'"):
        life.add("db", dict)
    with pytest.raises(TypeError, match="provide"):
        life.add(dict, {})
    with pytest.raises(TypeError, match="synchronous"):
        life.when([A], asyncio.sleep)


def test_every_stop_runs_and_every_error_is_raised(life):
    life.service(A)
    life.service(B, stop=fail)
    life.service(C, stop=fail)
    life.start()
    with pytest.raises(ExceptionGroup) as caught:
        life.stop()
    notes = [error.__notes__ for error in caught.value.exceptions]
    assert notes == [["while stopping c"], ["while stopping b"]]
    life.stop()
    assert life.log == ["+a", "+b", "+c", "-a"]


def test_an_error_in_unwinding_does_not_hide_the_first(life):
    life.service(A)
    life.service(B, stop=fail)
    life.service(C, start=lambda: 1 / 0)
    with pytest.raises(ZeroDivisionError) as caught:
        life.start()
    assert "then OSError('broken') while stopping b" in caught.value.__notes__
    assert life.log == ["+a", "+b", "-a"]


@pytest.mark.parametrize("order", ["wps", "wsp", "pws", "psw", "swp", "spw"])
def test_a_consumer_is_pushed_once_whatever_comes_first(life, order):
    def push(a, b):
        life.log.append(f"+{a}{b}")
        return a + b

    life.service(A)
    steps = {
        "w": lambda: life.when([A, B], push, undo=life.stopped),
        "p": lambda: life.provide(B, "b"),
        "s": life.start,
    }
    for step in order:
        steps[step]()
    assert life.log == ["+a", "+ab"]
    life.start()
    life.stop()
    assert life.log == ["+a", "+ab", "-ab", "-a"]
    life.start()
    assert life.log[4:] == ["+a", "+ab"]


def test_a_push_comes_before_the_next_service(life):
    life.service(A)
    life.service(B)
    life.when([A], life.log.append)
    life.when([D], fail)
    life.start()
    assert life.log == ["+a", "a", "+b"]


def test_a_failed_late_start_leaves_earlier_services_running(life):
    life.service(A)
    life.start()
    life.service(B, A)
    life.service(C, start=fail)
    with pytest.raises(OSError):
        life.start()
    assert life.log == ["+a", "+b", "-b"]


def test_a_value_whose_push_fails_can_be_provided_again(life):
    life.when([B], str, undo=life.stopped)
    life.when([B], lambda b: life.log.append(1 / b))
    life.start()
    with pytest.raises(ZeroDivisionError):
        life.provide(B, 0)
    life.provide(B, 2)
    assert life.log == ["-0", 0.5]


def test_a_starting_service_may_provide_but_not_restart(life):
    life.when([B], life.log.append)
    life.add(A, lambda: life.provide(B, "b"))
    life.start()
    assert life.log == ["b"]
    life.add(C, life.stop)
    with pytest.raises(RuntimeError, match="already starting"):
        life.start()


async def test_sync_and_async_services_mix(life):
    async def stop(name):
        await asyncio.sleep(0)
        life.stopped(name)

    life.service(A)
    life.start()  # A synchronous start works inside a running loop.
    life.service(B, A, start=lambda a: asyncio.sleep(0, "b"), stop=stop)
    life.service(C, B)
    async with life:
        with pytest.raises(TypeError, match="b is asynchronous"):
            life.stop()
        assert life.log == ["+a", "+c"]
    assert life.log[2:] == ["-c", "-b", "-a"]


async def test_a_task_is_a_service_and_is_not_awaited(life):
    tasks = []
    life.add(A, lambda: asyncio.create_task(asyncio.Event().wait()), stop=asyncio.Task.cancel)
    life.when([A], tasks.append)
    async with life:
        assert not tasks[0].done()
    await asyncio.wait(tasks)
    assert tasks[0].cancelled()


@pytest.mark.parametrize(
    ("functions", "log"),
    [
        ({"start": asyncio.sleep}, []),
        ({"stop": asyncio.sleep}, []),
        ({"start": lambda: asyncio.sleep(0)}, ["+a", "-a"]),
    ],
)
def test_a_synchronous_start_refuses_an_async_service(life, functions, log):
    life.service(A)
    life.service(B, **functions)
    with pytest.raises(TypeError, match="b is asynchronous; use astart"):
        life.start()
    assert life.log == log


@pytest.mark.parametrize("phase", ["start", "stop"])
async def test_cancellation_still_stops_what_is_running(life, phase):
    reached = asyncio.Event()

    async def hang(*_):
        reached.set()
        await asyncio.Event().wait()

    async def run():
        async with life:
            pass

    life.service(A)
    life.service(B, **{phase: hang})
    task = asyncio.create_task(run())
    await reached.wait()
    task.cancel()
    await asyncio.wait([task])
    assert task.cancelled()
    assert life.log == {"start": ["+a", "-a"], "stop": ["+a", "+b", "-a"]}[phase]
