"""What it costs each trial to have its own working folder, beside copying the code for each."""

import itertools
import shutil
import statistics
import tempfile
import time
from pathlib import Path

from benchmarks import workloads
from benchmarks.common import plan, report, write_sweep
from benchmarks.throughput import spans_of

FILES, TRIALS = 5000, 150
WRITES = f"{workloads.EMPTY}open('model.txt', 'w').write('weights')\n"


def milliseconds_a_trial(folder: Path, script: str, files: int) -> float:
    """From one trial's start to the next one's, on one slot."""
    file = write_sweep(folder, TRIALS, script, trialConcurrency=1, trialReuse="process")
    for number in range(files):
        (path := file.parent / f"package_{number // 50}" / f"module_{number}.py").parent.mkdir(exist_ok=True)
        path.write_text("VALUE = 1\n" * 200)
    starts = [start for start, _ in spans_of(plan(file))]
    return 1000 * statistics.median(later - earlier for earlier, later in itertools.pairwise(starts))


def main() -> bool:
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        alone = milliseconds_a_trial(folder / "alone", workloads.EMPTY, 0)
        costs = {
            name: milliseconds_a_trial(folder / name, script, FILES) - alone
            for name, script in {"unchanged": workloads.EMPTY, "written": WRITES}.items()
        }
        began = time.perf_counter()
        shutil.copytree(folder / "unchanged" / "code", folder / "copy")
        shutil.rmtree(folder / "copy")
        copying = 1000 * (time.perf_counter() - began)
    print(f"A trial takes {alone:.1f} ms with no other files. Copying and removing {FILES:,} takes {copying:.0f} ms.")
    lines = {name: f"  {name:10}{cost:6.1f} ms more, {cost / copying:.1%} of that" for name, cost in costs.items()}
    met = [report(lines[name], cost < copying) for name, cost in costs.items()]
    return all(met)
