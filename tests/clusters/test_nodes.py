"""Trials on several nodes."""

import json
import time

import psutil
import pytest

from nni_airflow.engine.dispatch.dispatcher import Dispatcher
from nni_airflow.engine.environments.services import Services
from nni_airflow.testing import eventually
from tests.support.clusters import IMAGE, ON_A_CLUSTER
from tests.sweeps import test_optuna_objectives as objectives
from tests.sweeps.test_working_folders import files_in

pytestmark = ON_A_CLUSTER

ALL_REDUCE = """
    import socket
    rank, addresses = int(os.environ["NNI_NODE_RANK"]), os.environ["NNI_NODE_ADDRESSES"].split(",")
    assert (os.environ["RANK"], os.environ["WORLD_SIZE"]) == (str(rank), "3")
    print("I am", rank)
    if rank == 0:
        server = socket.create_server((addresses[0], 20000 + number))
        heard = sorted((int(link.recv(9)), peer[0]) for link, peer in (server.accept(), server.accept()))
        assert heard == [(1, addresses[1]), (2, addresses[2])]
    while rank:
        try:
            socket.create_connection((addresses[0], 20000 + number), None, (addresses[rank], 0)).send(b"%d" % rank)
            break
        except ConnectionRefusedError:
            time.sleep(0.02)
    nni.report_intermediate_result(rank)
    nni.report_final_result(10 + rank)
"""


@pytest.mark.parametrize("platform", ["kubernetes", "kubeflow", "trainer", "frameworkcontroller"])
def test_nodes_find_each_other_and_their_metrics_count_once(project, team, platform):
    project.write(ALL_REDUCE, trainingService=team.block(platform, nodes=3), maxTrialNumber=2).run()
    assert [(trial["value"], trial["intermediates"]) for trial in project.trials()] == [(10, [0])] * 2
    assert len({trial["environment"] for trial in project.trials()}) == 1
    assert project.open().storage.read("trials/search/1/rank-2.log") == b"I am 2\n"


def test_all_nodes_of_an_optuna_objective_get_the_same_values_whichever_asks(project, team):
    source = """
        import os
        def objective(trial):
            x = trial.suggest_float("x", 0, 1)
            print(x, os.environ["RANK"] == "1" and trial.suggest_int("y", 1, 9))
            return x
    """
    objectives.write(project, source, trainingService=team.block(nodes=2), maxTrialNumber=2).run()
    for number, own in enumerate(objectives.parameters_of(project)):
        logs = project.log(number), project.open().storage.read(f"trials/search/{number}/rank-1.log").decode()
        assert logs == (f"{own['x']} False\n", f"{own['x']} {own['y']}\n")


def test_in_a_paused_dag_a_node_that_has_done_its_part_waits_for_rank_0(project, team):
    script = "os.environ['RANK'] == '0' and (wait_for('go'), nni.report_final_result(1))"
    run = project.write(script, trainingService=team.block(nodes=2), maxTrialNumber=1, orphanTimeout=8).plan()
    dispatcher = Dispatcher(run, None)
    assert not dispatcher.dispatch(defer_after=0.5)
    (service,), (environment,), fired = Services(run).values(), dispatcher.state.environments, time.time()
    service.renew_lease(environment, until_resumed=True)
    eventually(lambda: (now := service.read_status(environment)).has_ended or now.time > fired + 11, pause=1)
    project.signal("go")
    assert Dispatcher(run, None).dispatch()
    assert [(trial["state"], trial["attempts"]) for trial in project.trials()] == [("SUCCEEDED", 1)]


def test_one_nodes_failure_ends_the_trial_everywhere_and_the_same_nodes_go_on(project, team):
    script = """
        rank = int(os.environ["NNI_NODE_RANK"])
        if number == 0:
            signal.signal(signal.SIGTERM, lambda *_: sys.exit(note("stopped", rank)))
            note(f"up-{rank}")
            if rank == 1:
                wait_for("up-0"), wait_for("up-2")
                sys.exit("a bad batch")
            time.sleep(600)
        if rank == 2:
            nni.report_final_result(7)
    """
    project.write(script, trainingService=team.block(nodes=3, storage=team.nfs), maxTrialNumber=2).run()
    first, second = project.trials()
    assert "exited with code 1 on rank 1 (worker 1)" in first["reason"]
    assert "a bad batch" in first["reason"]
    assert sorted(project.notes("stopped")) == ["0", "2"]
    assert (second["value"], second["environment"]) == (7, first["environment"])


def test_each_role_runs_its_command_and_a_server_ends_with_the_trial(project, team):
    script = """
        note("tasks", json.dumps([number, sys.argv[1], json.loads(os.environ["TF_CONFIG"])["task"]]))
        note(f"{sys.argv[1]}-{number}")
        wait_for("never" if sys.argv[1] == "serve" else f"serve-{number}")
        nni.report_final_result(float(sys.argv[2]))
    """
    roles = {
        "ps": {"command": "python trial.py serve", "dockerImage": IMAGE},
        "worker": {"command": "python trial.py train <% $parameters.x %>", "dockerImage": IMAGE},
    }
    block = team.block("kubeflow", operator="tf-operator", **roles)
    project.write(script, trainingService=block, trialCommand=None, maxTrialNumber=2).run()
    assert [trial["value"] for trial in project.trials()] == [trial["parameters"]["x"] for trial in project.trials()]
    tasks = sorted((number, command, task["type"]) for number, command, task in map(json.loads, project.notes("tasks")))
    assert tasks == [(number, *task) for number in (0, 1) for task in (("serve", "ps"), ("train", "worker"))]


def test_a_lost_node_takes_its_environment_along_and_the_trial_is_rerun(project, team):
    script = "note('began'); wait_for('go'); nni.report_final_result(1)"
    process = project.write(script, trainingService=team.block(nodes=2), maxTrialNumber=1).start()
    project.await_notes("began", 2)
    team.running()[max(team.running())].evict_under_pressure()
    project.await_notes("began", 4)
    project.signal("go")
    assert process.wait(120) == 0
    assert [trial["attempts"] for trial in project.trials()] == [2]
    eventually(lambda: not team.leftovers())


def test_a_failed_set_up_on_any_node_is_reported(project, team):
    setup = '[ "$NNI_NODE_INDEX" = 0 ] || { echo no such disk; false; }'
    assert (
        "no such disk" in project.write(trainingService=team.block(nodes=2), setupCommand=setup).run(code=1)["reason"]
    )
    assert not [
        p for p in psutil.process_iter(["cmdline"]) if project.open().plan.experiment_id in str(p.info["cmdline"])
    ]


def test_what_each_node_writes_in_its_working_folder_is_kept(project, team):
    script = "open('shard', 'x').write(os.environ['RANK']); nni.report_final_result(number)"
    best = project.write(script, trainingService=team.block(nodes=2), maxTrialNumber=2).run()["best"]
    assert files_in(best["output"]) == {"shard": "0", "rank-1/shard": "1"}
