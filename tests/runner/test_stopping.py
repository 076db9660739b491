"""Whether a trial that is told to stop has ended in order."""

import pytest

from nni_airflow.testing import eventually

SCRIPT = """
    import signal, sys, time
    signal.signal(signal.SIGTERM, lambda *_: (sys.argv[1:] and print("loss=1"), sys.exit(0)))
    print("loss=2")
    time.sleep(600)
"""


@pytest.mark.parametrize(
    ("command", "is_orderly"),
    [
        ("python train.py", False),
        ("python train.py reports", True),
        ("python train.py reports 2>&1 | tee log", True),
        ("python train.py reports < /dev/null; echo done", True),
        ("python train.py | tee log", False),
    ],
)
def test_it_has_if_it_reports_after_the_signal_and_exits_with_0(bench, command, is_orderly):
    bench.add("train.py", SCRIPT)
    end = bench.start(command, patterns={"default": r"loss=(\S+)"})
    eventually(lambda: bench.reported(final=False))
    bench.jobs[-1].stop("timeout")
    assert (end.result(120).is_orderly, bench.reported(final=True)) == (is_orderly, [{"default": 1}] * is_orderly)


def test_a_progress_bar_that_is_drawn_once_more_is_no_report(bench):
    bench.add("train.py", SCRIPT.replace("loss=1", "loss=2"))
    end = bench.start("python train.py reports", patterns={"default": r"loss=(\S+)"})
    eventually(lambda: bench.reported(final=False))
    bench.jobs[-1].stop("timeout")
    assert not end.result(120).is_orderly
