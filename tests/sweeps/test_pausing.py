"""A run whose trigger has fired, and whose dispatch task Airflow does not resume."""

import pytest

from nni_airflow.engine.dispatch.dispatcher import Dispatcher
from nni_airflow.engine.dispatch.watches import DecisionWatch
from nni_airflow.engine.environments.provisioning import provision
from nni_airflow.engine.environments.services import Services
from nni_airflow.engine.planning.checkup import find_leftovers
from nni_airflow.testing import eventually

SCRIPT = """
    note("began"), wait_for(f"go{number}"), nni.report_final_result(1)
    nni.get_next_parameter()
"""


@pytest.mark.slow
def test_doctor_spares_a_trial_that_goes_on_and_one_that_only_waits_for_parameters_holds_nothing(project):
    run = project.write(SCRIPT, trialConcurrency=2, orphanTimeout=5).plan()
    provision(run, Services(run)["local"], None)
    dispatcher = Dispatcher(run, None)
    assert not dispatcher.dispatch(defer_after=0.5)
    watch = DecisionWatch(run, **dispatcher.watch_arguments())
    project.signal("go0")
    eventually(lambda: watch.poll() is not None)
    (finding,) = eventually(lambda: list(find_leftovers(str(project.root), "test")), pause=0.5)
    assert "as in a paused DAG" in finding.text
    project.signal("go1")
    eventually(lambda: not project.processes())
