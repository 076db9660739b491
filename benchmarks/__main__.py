import argparse
import importlib
import os
import platform

BENCHMARKS = (
    "throughput",
    "learning_throughput",
    "working_folder",
    "scale",
    "fleet",
    "ssh",
    "cluster",
    "slurm",
    "footprint",
    "default_tuner",
    "sending_ahead",
    "quality",
    "long_search",
    "early_stopping",
    "warm_start",
    "items",
    "tab",
)


def main() -> bool:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description="Exits with 1 if a target is missed.")
    parser.add_argument("names", nargs="*", help=f"default: {' '.join(BENCHMARKS)}")
    names = parser.parse_args().names or BENCHMARKS
    if unknown := set(names) - set(BENCHMARKS):
        parser.error(f"there is no benchmark {', '.join(unknown)}")

    print(f"{os.cpu_count()} cores, {platform.machine()}, Python {platform.python_version()}")
    met = []
    for name in names:
        module = importlib.import_module(f"benchmarks.{name}")
        print(f"\n== {name}: {module.__doc__}", flush=True)
        met.append(module.main())
    return all(met)


if __name__ == "__main__":
    raise SystemExit(not main())
