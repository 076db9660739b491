"""The view itself, as the offline report shows it in Chromium."""

import csv
import re

import pytest
from playwright.sync_api import expect

from nni_airflow.engine.steering.inbox import read_submissions
from nni_airflow.testing import eventually
from nni_airflow.web.run_view import RunView
from tests.support.browser import HOSTILE, open_report
from tests.support.project import choice, uniform
from tests.sweeps.test_pipelines import link, pipeline, stage

CURVES = """
    print(parameters["kind"])
    assert number != 3, "a bad batch"
    for step in range(4):
        nni.report_intermediate_result({"accuracy": parameters["x"] * step, "cost": 1})
    nni.report_final_result({"accuracy": parameters["x"], "cost": parameters["x"] + parameters["y"] / 10})
"""


def test_a_finished_run_can_be_explored_offline_and_its_text_stays_text(project, page, tmp_path):
    space = {"x": uniform(), "y": uniform(), "kind": choice(HOSTILE, "=1+1")}
    objectives = [{"metric": "accuracy", "mode": "maximize"}, {"metric": "cost", "mode": "minimize"}]
    tuner = {"name": "Random", "classArgs": {"seed": 1}}
    best = project.write(CURVES, searchSpace=space, objective=objectives, tuner=tuner, maxTrialNumber=30).run()["best"]
    trials = open_report(project, page, tmp_path)
    expect(page.get_by_text("29 succeeded, 1 failed")).to_be_visible()
    for title in (
        "Score of each trial",
        "Learning curves",
        "Pareto front",
        "Parameter importance",
        "Parameters",
        "Timeline",
    ):
        chart = page.get_by_role("img", name=f"{title}. ")
        chart.scroll_into_view_if_needed()
        expect(chart.locator("canvas").first).to_be_visible()
    expect(page.get_by_text("30 trials on 1 environment. Reuse spared 29 starts")).to_be_visible()
    expect(page.get_by_role("button", name="Add a trial")).to_have_count(0)

    trials.get_by_role("button", name="accuracy").press("Enter")
    expect(trials.get_by_role("row").nth(1)).to_contain_text(f"#{best['number']} best")
    expect(trials.get_by_role("button", name="accuracy")).to_be_focused()
    high = [trial for trial in project.trials() if trial["parameters"]["x"] > 0.5]
    trials.get_by_label("Filter").fill("x > 0.5")
    expect(trials.get_by_role("status")).to_contain_text(f"of {len(high)}, filtered from 30")
    with page.expect_download() as download:
        trials.get_by_role("button", name="Export CSV").click()
    rows = list(csv.DictReader(download.value.path().read_text(encoding="utf-8-sig").splitlines()))
    assert {float(row["parameters.x"]) for row in rows} == {trial["parameters"]["x"] for trial in high}
    assert {row["parameters.kind"] for row in rows} == {HOSTILE, "'=1+1"}

    for index in (0, 1):
        trials.get_by_role("checkbox").nth(index).press("Space")
    trials.get_by_role("button", name="Compare", exact=True).click()
    expect(page.get_by_role("dialog").get_by_role("columnheader", name=re.compile("Trial"))).to_have_count(2)
    page.keyboard.press("Escape")
    trials.get_by_label("Filter").fill("failed")
    trials.get_by_role("button", name="Open trial 3").press("Enter")
    expect(page.get_by_role("dialog").get_by_label("Log")).to_contain_text("AssertionError: a bad batch")
    page.keyboard.press("Escape")
    trials.get_by_label("Filter").fill("")

    parallel = page.get_by_role("img", name="Parameters. ")
    parallel.scroll_into_view_if_needed()
    box = parallel.bounding_box()
    page.mouse.move(box["x"] + 50, box["y"] + 40)
    page.mouse.down()
    page.mouse.move(box["x"] + 50, box["y"] + 110, steps=4)
    page.mouse.up()
    expect(trials.get_by_role("status")).to_contain_text("filtered from 30")
    trials.get_by_role("button", name="Clear the brushes").click()
    expect(trials.get_by_role("status")).to_have_text("1 to 25 of 30")
    assert page.evaluate("[window.hacked, document.images.length]") == [None, 0]


def test_a_pipeline_shows_its_stages_and_each_trials_ancestors(project, page, tmp_path):
    stages = {"first": stage(A=[1, 2], reduce=1), "second": stage(B=[1, 2], inputs={"a": link("first.value")})}
    pipeline(project, stages, champion={"repeats": 2}).run()
    trials = open_report(project, page, tmp_path)
    expect(page.get_by_role("heading", name="A new champion.")).to_be_visible()
    expect(page.get_by_role("button", name="second", pressed=True)).to_contain_text("after first")
    trials.get_by_role("button", name="Open trial 0").click()
    page.get_by_role("dialog").get_by_role("row", name="built on first").get_by_role("button").click()
    expect(page.get_by_role("dialog").get_by_role("heading", name="Trial 1 of first")).to_be_visible()


def test_a_run_that_failed_or_has_not_begun_says_why(project, page, tmp_path):
    project.write(setupCommand="echo no such package; false").plan()
    open_report(project, page, tmp_path)
    expect(page.get_by_text("Waiting: the first environment is starting")).to_be_visible()
    project.run("--resume", code=1)
    open_report(project, page, tmp_path)
    expect(page.get_by_role("status").first).to_contain_text("no such package")


@pytest.mark.slow
def test_a_refresh_has_only_what_is_new_from_any_server_and_says_why_trials_wait(project, set_gpus):
    set_gpus("16384 0 0 ok")
    script = "note('began'); number < 5 or wait_for('go'); nni.report_final_result(parameters['x'])"
    process = project.write(script, maxTrialNumber=7, trialGpuNumber=1, trialConcurrency=2).start()
    project.await_notes("began", 6)
    view = RunView(project.open())
    first = eventually(lambda: (news := view.news())["run"]["waiting"] and news["trials"][-1].get("started") and news)
    assert "GPU 0 of local is full" in first["run"]["waiting"]
    assert (len(first["trials"]), first["environments"][0]["gpus"][0]["memory_total"]) == (6, 16384)
    assert RunView(project.open()).news(first["cursor"])["trials"] == []
    project.cli("--trial", "5", command="stop")
    project.await_notes("began", 7)
    assert [row["number"] for row in RunView(project.open()).news(first["cursor"])["trials"]] == [5, 6]
    project.signal("go")
    assert process.wait(60) == 0
    assert [row["number"] for row in view.news(first["cursor"])["trials"]] == [5, 6]
    assert view.news("nonsense")["isWhole"]


@pytest.mark.slow
def test_importance_finds_the_parameter_that_matters(project):
    space = {"noise": uniform(), "x": uniform(), "model": choice({"_name": "a", "deep": uniform()}, {"_name": "b"})}
    tuner = {"name": "Random", "classArgs": {"seed": 0}}
    project.write(
        trialCommand="echo <% $parameters.x %>",
        objective={"pattern": ".+", "mode": "maximize"},
        searchSpace=space,
        tuner=tuner,
        maxTrialNumber=60,
    ).run()
    shares = RunView(project.open()).importance("search")
    assert shares["x"] > 0.5
    assert sum(shares.values()) == pytest.approx(1)


def test_a_log_that_a_trial_has_replaced_by_a_link_is_not_followed(project):
    outside = project.add("private", "not for viewers")
    script = f"log = os.environ['NNI_OUTPUT_DIR'] + '/../trial.log'; os.remove(log); os.symlink({str(outside)!r}, log)"
    project.write(f"{script}; nni.report_final_result(1)", maxTrialNumber=1).run()
    assert RunView(project.open()).log("search", 0) == ""


def test_a_viewer_who_may_read_no_logs_gets_none_in_a_reason(project):
    project.write("raise SystemExit('private')").run(code=1)
    view = RunView(project.open())
    assert "private" in view.news()["run"]["reason"]
    assert "private" not in str([view.news(with_logs=False), view.details("search", [0])])


def test_a_form_leaves_the_types_of_untouched_entries_alone(project):
    run = project.write(searchSpace={"x": choice(0.5, 1.0), "y": choice(1)}).plan()
    RunView(run).steer({"action": "update", "searchSpace": {"x": choice(0.5, 1), "y": choice(2)}}, "me")
    (submission,) = read_submissions(run, run.read_state())
    assert repr(submission.request.search_space) == repr({"x": choice(0.5, 1.0), "y": choice(2)})


def test_a_run_whose_dag_run_has_ended_without_it_says_so(project):
    assert "DAG run has ended" in RunView(project.write().plan()).news(is_abandoned=True)["run"]["waiting"]


def test_the_page_calls_the_same_trial_the_best_as_the_summary(project, page, tmp_path):
    script = "nni.report_final_result(parameters['x'] / parameters['TRIAL_BUDGET'])"
    tuner = {"name": "Hyperband", "classArgs": {"optimize_mode": "maximize", "R": 3}}
    best = project.write(script, tuner=tuner, maxTrialNumber=4).run()["best"]
    assert best["number"] == 3
    expect(open_report(project, page, tmp_path).get_by_role("row").filter(has_text=" best")).to_contain_text("#3 best")
