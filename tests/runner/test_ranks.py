"""Several ranks that one command starts on one machine."""

import json

import pytest

from nni_airflow.runner.messages import NewParameters, ParameterRequest
from nni_airflow.testing import eventually

LAUNCH = """
    import json, os, subprocess, sys
    ranks = [
        subprocess.Popen([sys.executable, "rank.py", str(number)], env=os.environ | variables)
        for number, variables in enumerate(json.loads(sys.argv[1]))
    ]
    sys.exit(max(rank.wait() for rank in ranks))
"""
RANK = """
import os, sys, time, nni
rank = int(sys.argv[1])
def say(name):
    open(name, "w").close()
def wait_for(name):
    while not os.path.exists(name):
        time.sleep(0.01)
"""
TORCHRUN = [{"RANK": str(n), "LOCAL_RANK": str(n), "WORLD_SIZE": "3"} for n in range(3)]
LIGHTNING = [{"LOCAL_RANK": str(n), "NODE_RANK": "0", "WORLD_SIZE": "3"} for n in range(3)]


def launch(bench, script, ranks=TORCHRUN, rest="", **keys):
    bench.add("launch.py", LAUNCH)
    bench.add("rank.py", RANK + "if True:" + script)
    return bench.start(f"python launch.py @{rest}", json.dumps(ranks), **keys)


@pytest.mark.parametrize(
    ("inherited", "ranks"),
    [
        ({}, TORCHRUN),
        ({}, LIGHTNING),
        ({}, [{"OMPI_COMM_WORLD_RANK": str(n)} for n in range(3)]),
        ({"RANK": "1", "LOCAL_RANK": "1", "WORLD_SIZE": "8"}, TORCHRUN),
        ({"RANK": "5", "WORLD_SIZE": "8"}, LIGHTNING),
        ({"RANK": "5", "LOCAL_RANK": "1", "WORLD_SIZE": "8"}, [{}]),
    ],
)
def test_rank_0_alone_is_heard_and_at_once(bench, inherited, ranks):
    script = """
        assert nni.get_next_parameter() == {"x": 7}
        nni.report_intermediate_result(rank)
        wait_for("final" if rank else "go")
        nni.report_final_result(10 + rank)
        say("final")
    """
    end = launch(bench, script, ranks, variables=inherited)
    eventually(lambda: bench.reported(final=False))
    bench.add("go", "")
    assert end.result(120).exit_code == 0
    assert (bench.reported(final=False), bench.reported(final=True)) == ([0], [10])


def test_of_a_kind_that_rank_0_never_reports_the_lowest_rank_that_does_counts(bench):
    script = """
        nni.report_intermediate_result(rank)
        if rank == 1:
            wait_for("final")
        if rank:
            nni.report_final_result(10 + rank)
            say("final")
    """
    launch(bench, script).result(120)
    assert (bench.reported(final=False), bench.reported(final=True)) == ([0], [11])


def test_only_rank_0_ends_a_phase(bench):
    script = """
        nni.get_next_parameter()
        while not rank and open(os.environ["NNI_SYS_DIR"] + "/.nni/metrics").read().count("REQUEST") < 2:
            time.sleep(0.01)
        nni.report_final_result(rank)
        assert nni.get_next_parameter() == {"x": 8}
    """
    script = f"\n        open(os.environ['NNI_SYS_DIR'] + '/.nni/metrics', 'a').close(){script}"
    end = launch(bench, script)
    eventually(lambda: any(isinstance(event, ParameterRequest) for event in bench.events))
    assert bench.reported(final=True) == [0]
    bench.jobs[-1].give(NewParameters("", 1, 1, {"x": 8}))
    assert end.result(120).exit_code == 0


PRINTS = "os.write(1, b'epoch 1: %%d\\n' %% %s)"
AS_THE_REAL_NNI = (
    'record = b\'{"type": "FINAL", "sequence": 0, "value": "%%d"}\' %% %s; '
    "open(os.environ['NNI_SYS_DIR'] + '/.nni/metrics', 'ab', 0).write(b'ME%%06d%%b' %% (len(record), record))"
)


@pytest.mark.parametrize(
    ("report", "problem"),
    [
        (PRINTS % "rank", "Print the metric only where RANK is 0"),
        (PRINTS % "1", None),
        (AS_THE_REAL_NNI % "rank", "Report only where RANK is 0"),
        (AS_THE_REAL_NNI % "1", None),
    ],
)
def test_ranks_that_cannot_be_told_apart_must_agree(bench, report, problem):
    script = f"""
        say(f"up-{{rank}}"), wait_for("up-1"), wait_for("up-2")
        nni.report_intermediate_result(0)
        wait_for("go")
        {report}
    """
    end = launch(bench, script, rest=" | cat", patterns={"default": r"epoch (?P<step>\d+): (\S+)"})
    eventually(lambda: bench.reported(final=False))
    bench.add("go", "")
    assert end.result(120).cause == ("broken" if problem else "exit")
    assert (problem or "exited with code 0") in end.result().problem


@pytest.mark.parametrize(
    ("ranks", "rest", "printers", "expected"),
    [(TORCHRUN, "", [0, 1, 2], 0), (LIGHTNING, " 2>&1 | tee out.log", [0, 1, 2], 0), (TORCHRUN, "", [1, 2], 1)],
)
def test_of_ranks_that_print_the_lowest_is_heard_and_all_are_logged(bench, ranks, rest, printers, expected):
    script = f"""
        if rank > {printers[0]}:
            wait_for("printed")
        if rank in {printers}:
            print(f"loss={{rank}}.5"), print(f"loss={{rank}}"), say("printed")
    """
    end = launch(bench, script, ranks, rest, patterns={"default": r"loss=(\S+)"}).result(120)
    assert bench.reported(final=False) == [{"default": expected + 0.5}, {"default": expected}]
    assert bench.reported(final=True) == [{"default": expected}]
    assert set(end.tail.split()) == {f"loss={rank}{half}" for rank in printers for half in ("", ".5")}


def test_what_ranks_print_as_data_arrives_and_the_users_sitecustomize_still_runs(bench):
    (bench.folder / "site").mkdir()
    bench.add("site/sitecustomize.py", "import builtins; builtins.FACTOR = 10")
    variables = {"PYTHONPATH": f"{bench.host.variables['PYTHONPATH']}:{bench.folder / 'site'}"}
    bench.host.variables = bench.host.variables | variables
    total = " | python -c 'import sys; print(sum(map(int, sys.stdin)))'"
    launch(bench, "\n        os.write(1, b'%d\\n' % (rank * FACTOR))", rest=total, patterns={"default": r"\d+"}).result(
        120
    )
    assert bench.reported(final=True) == [{"default": 30}]
