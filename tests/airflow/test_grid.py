"""Which trials become tasks, and what a failed one says."""

import pytest

from nni_airflow.engine.dispatch.watches import NumbersWatch
from nni_airflow.engine.reading.wording import in_one_line, with_tail

FRAMES = 'Traceback (most recent call last):\n  File "train.py", line 3, in <module>\n    fit()\n    ^^^^^\n'


def test_beyond_the_limit_the_best_are_shown_and_failures_of_each_cause(project):
    command = """
        case $NNI_TRIAL_SEQ_ID in 1? | 2?) echo no data; exit 1;; 35) echo no memory; exit 1;; esac
        echo score=$NNI_TRIAL_SEQ_ID
    """
    keys = {"objective": {"pattern": "score=(.*)"}, "airflow": {"trialTasks": 20}}
    project.write(trialCommand=command, maxTrialNumber=40, maxFailedTrials=40, **keys).run()
    best, failed = [39, 38, 37, 36, 34, 33, 32, 31, 30, 9], [10, 35, *range(11, 19)]
    assert NumbersWatch(project.open(), "search").poll() == {"numbers": best + failed}


@pytest.mark.parametrize(
    "tail",
    [
        FRAMES + "ValueError: no rows",
        FRAMES + "ValueError: no rows\nSee the manual.\nwandb: Waiting for the upload",
        FRAMES + "KeyError: 'a'\n\nDuring handling, another occurred:\n\n" + FRAMES + "ValueError: no rows",
        "".join(f"[rank0]: {line}\n" for line in (FRAMES + "ValueError: no rows").splitlines()) + "closing NCCL",
    ],
)
def test_a_reason_in_one_line_has_the_exception(tail):
    assert in_one_line(with_tail("it exited with 1", tail)) == "it exited with 1. It raised ValueError: no rows"
