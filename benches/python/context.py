"""Time the evaluation of a context receipt, from its file to its verdict, beside AOI's.

python benches/python/context.py [FILES ...]    # of 10 KB each; 20000 and 200000 by default

Install aoi-orgware==0.2.3 first. AOI refuses more than 20,000 files, so past that only the time for
each file is shown. The page cache is warm: 200,000 files take 2.5 GB of it, and of the temporary
directory until the run ends.
"""

import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from time import perf_counter, sleep
from typing import Any

from aoi_orgware import codebase_memory
from workticket import context

FIXTURE_MAKER = Path(__file__).parents[2] / "context/tests/data/make_context_fixture.py"
PROFILE = "codebase-memory-git-v1"
AOI_MAX_FILES, MAX_FILES = 20_000, 200_000
GOAL = 15
ROUNDS = 7


def workticket(base: Path) -> dict[str, Any]:
    return context.evaluate(base / "receipt.json", freshness_profile=PROFILE)


def aoi(base: Path) -> dict[str, Any]:
    receipt = codebase_memory.parse_receipt_bytes((base / "receipt.json").read_bytes())
    return codebase_memory.evaluate_live_receipt(
        receipt, freshness_profile=PROFILE, project_root=str(base / "repo")
    )


def seconds(evaluate: Callable[[Path], dict[str, Any]], base: Path) -> float:
    start = perf_counter()
    report = evaluate(base)
    elapsed = perf_counter() - start
    assert (report["provider_health"], report["freshness"]) == ("healthy", "fresh"), report
    return elapsed


def compare(files: int, base: Path) -> None:
    subprocess.run([sys.executable, FIXTURE_MAKER, base, "--files", str(files)], check=True)
    # Git rereads files as new as its index. Settle it, as in any repository that is in use.
    sleep(1)
    subprocess.run(["git", "update-index", "-q", "--refresh"], cwd=base / "repo", check=True)
    # Or the kernel would be writing the new files out, on one of the cores being timed.
    if hasattr(os, "sync"):
        os.sync()

    contenders = [workticket, aoi] if files <= AOI_MAX_FILES else [workticket]
    rounds = [[seconds(evaluate, base) for evaluate in contenders] for _ in range(ROUNDS)]
    bests = [min(times) for times in zip(*rounds, strict=True)]
    print(f"\n{f'evaluate {files:,} files':<28}{'ms':>10}{'us a file':>12}{'ratio':>9}  goal")
    for evaluate, best in zip(contenders, bests, strict=True):
        ratio = best / bests[0]
        line = f"  {evaluate.__name__:<26}{best * 1e3:>10,.1f}{best * 1e6 / files:>12,.2f}"
        goal = f"  {GOAL}x, {'met' if ratio >= GOAL else 'MISSED'}" if evaluate is aoi else ""
        print(f"{line}{ratio:>8,.2f}x{goal}", flush=True)


if __name__ == "__main__":
    for count in map(int, sys.argv[1:] or [AOI_MAX_FILES, MAX_FILES]):
        with tempfile.TemporaryDirectory() as directory:
            compare(count, Path(directory).resolve())
