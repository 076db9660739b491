import json

import pytest
from playwright.sync_api import expect

from tests.support.project import choice

pytestmark = pytest.mark.xdist_group("airflow")


def test_values_typed_into_the_trigger_form_reach_the_trial_unchanged(airflow, projects, page):
    nested = choice({"_name": "adam", "betas": choice([0.9, 0.999]), "amsgrad": choice(True)})
    space = {"lr": choice(0.0003), "optimizer": nested, "decay": {"_type": "uniform", "_value": [1e-6, 1e-3]}}
    airflow.unpause("form")
    page.goto(f"{airflow.url}/dags/form")
    page.get_by_role("button", name="Trigger").first.click()
    form = page.get_by_role("dialog")
    trials = form.get_by_role("spinbutton").first
    expect(trials).to_have_value("3", timeout=60_000)
    form.locator(".monaco-editor .view-lines").first.click()
    page.evaluate("text => navigator.clipboard.writeText(text)", json.dumps(space))
    page.keyboard.press("Control+A")
    page.keyboard.press("Control+V")
    trials.fill("2")
    form.locator("[name=element_maxExperimentDuration]").fill("1.5h")
    form.locator("[name=element_maxExperimentDuration]").blur()
    with page.expect_response(lambda response: response.request.method == "POST" and "dagRuns" in response.url) as sent:
        form.get_by_role("button", name="Trigger").click()

    run_id = sent.value.json()["dag_run_id"]
    assert airflow.final_state(f"dags/form/dagRuns/{run_id}") == "success"
    assert projects["form"].open(run_id).sweep.max_experiment_duration == 5400
    first, _ = (trial["parameters"] for trial in projects["form"].trials(run_id))
    assert 1e-6 <= first.pop("decay") <= 1e-3
    assert first == {"lr": 0.0003, "optimizer": {"_name": "adam", "betas": [0.9, 0.999], "amsgrad": True}}
