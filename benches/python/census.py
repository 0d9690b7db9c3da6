"""Time `workticket census PATH` as a user runs it, start-up included.

python benches/python/census.py [PATH]    # default: the importable probos package
"""

import json
import statistics
import subprocess
import sys
from importlib.util import find_spec
from time import perf_counter

ROUNDS = 5


def main() -> None:
    if len(sys.argv) > 1:
        path = sys.argv[1]
    elif spec := find_spec("probos"):
        path = spec.submodule_search_locations[0]
    else:
        sys.exit("give a source directory, or make probos importable")
    command = [sys.executable, "-m", "workticket", "census", path, "--json"]
    seconds = []
    for _ in range(ROUNDS):
        start = perf_counter()
        done = subprocess.run(command, stdout=subprocess.PIPE)
        seconds.append(perf_counter() - start)
        if not done.stdout:
            sys.exit(done.returncode)
    result = json.loads(done.stdout)
    print(
        f"census of {result['files']} files, {len(result['sites'])} sites: "
        f"best {min(seconds):.2f} s, median {statistics.median(seconds):.2f} s of {ROUNDS}"
    )


if __name__ == "__main__":
    main()
