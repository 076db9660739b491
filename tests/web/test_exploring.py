"""Reading one sweep in the browser: its digits, filters, metrics and charts, also while it changes."""

import gc
import re
import subprocess
import sys

import pytest
from playwright.sync_api import expect

from nni_airflow.engine.steering.inbox import read_submissions
from nni_airflow.engine.stored import records as r
from nni_airflow.testing import eventually
from nni_airflow.web.run_view import RunView
from tests.support.browser import open_report
from tests.support.project import choice, uniform
from tests.web.support import Writer, finished, open_tab, suggested

SERIES = "plot => echarts.getInstanceByDom(plot).getOption().series.at(-1).data.map(({value}) => value)"


def written(project, *trials, **keys):
    """Each trial is its parameters and its score."""
    run = project.write(**{"maxTrialNumber": 100} | keys).plan()
    add(writer := Writer(run), 0, *trials)
    return run, writer


def add(writer, first, *trials):
    for number, (parameters, score) in enumerate(trials, first):
        writer.commit(r.Suggested("search", number, parameters, None, 0, 0, None, 1), finished("search", number, score))


def chart(page, title):
    plot = page.get_by_role("img", name=f"{title}. ")
    plot.scroll_into_view_if_needed()
    expect(plot.locator("canvas").first).to_be_visible()
    return plot


def numbers(trials):
    return trials.get_by_role("button", name="Open trial")


def test_numbers_have_the_digits_that_tell_them_apart(project, page):
    run, _ = written(project, ({"x": 0.123451}, 0.99996), ({"x": 0.123452}, 0.99997), ({"x": 1e-5}, 0.999971))
    trials = open_tab(page, run)
    expect(trials.locator("td:nth-child(4)")).to_have_text(["0.99996", "0.99997", "0.999971"])
    expect(trials.locator("td:nth-child(5)")).to_have_text(["0.123451", "0.123452", "1e-5"])
    expect(page.locator(".tiles strong").last).to_have_text("0.999971")
    ticks = "plot => echarts.getInstanceByDom(plot).getModel().getComponent('yAxis').axis.getViewLabels()"
    labels = chart(page, "Score of each trial").evaluate(f"{ticks}.map((one) => one.formattedLabel)")
    assert len(set(labels)) == len(labels) > 2


def test_a_filter_goes_by_true_values_and_says_what_it_did_not_understand(project, page):
    values = [(0.123451, "a b"), (0.123452, "Adam"), (None, "sgd"), (0, "sgd")]
    run, _ = written(project, *(({"x": x, "kind": kind, "state": 7}, 1) for x, kind in values))
    trials = open_tab(page, run)
    for text, passing in {
        "x=0.123451": [0], "x == 0.1235": [], "x<0.1": [3], "x ≥ 0": [0, 1, 3], "x=null": [2], "x!=0": [0, 1, 2],
        'KIND = "a b"': [0], "kind=adam and x>1e-5": [1], "parameters.state=7 sgd": [2, 3],
        "state=EARLY_STOPPED": [], "parameters.x=0": [3],
    }.items():  # fmt: skip
        trials.get_by_label("Filter").fill(text)
        expect(numbers(trials)).to_have_text([f"#{number}" for number in passing])
        expect(trials.get_by_role("alert")).to_be_hidden()
    for text, words in {
        "y<1": "there is no column y. The columns are trial, state, score, x", "x=>1": "the operators are",
        "x<0,5": "0,5 is not a number", "kind>1": "kind holds no numbers", "x:1": "write x=1",
        "x>=0 or x<9": "all of the terms", "0<x<1": "there is no column 0", "x<": "write a column",
        "state=sucess": "no trial has that state",
    }.items():  # fmt: skip
        trials.get_by_label("Filter").fill(text)
        expect(trials.get_by_role("alert")).to_contain_text(words)


def test_importance_is_worked_out_once_its_chart_is_in_view(project, page):
    space = {"x": uniform(0, 1), "y": uniform(0, 1)}
    run, _ = written(project, *(({"x": n / 10, "y": n * 7 % 10 / 10}, n) for n in range(10)), searchSpace=space)
    page.set_viewport_size({"width": 390, "height": 400})
    asked = []
    page.on("request", lambda request: asked.append(request.url))
    expect(numbers(open_tab(page, run))).to_have_count(10)
    assert not [url for url in asked if "importance" in url]
    page.get_by_role("heading", name="Parameter importance").scroll_into_view_if_needed()
    names = "plot => echarts.getInstanceByDom(plot).getOption().yAxis[0].data"
    assert chart(page, "Parameter importance").evaluate(names) == ["x", "y"]


def test_a_click_is_not_lost_to_a_refresh(project, page):
    run, writer = written(project, ({"x": 1}, 1), ({"x": 2}, 2))
    trials = open_tab(page, run)
    trials.get_by_role("button", name="Open trial 1").hover()
    page.mouse.down()
    writer.commit(suggested("search", 2, 3))
    expect(trials.get_by_role("status")).to_have_text("1 to 3 of 3")
    page.mouse.up()
    expect(page.get_by_role("dialog").get_by_role("heading", name="Trial 1")).to_be_visible()
    expect(numbers(trials)).to_have_count(3)


def test_the_table_agrees_with_the_brushes_as_trials_arrive_and_the_theme_changes(project, page):
    run, writer = written(project, *(({"kind": kind}, score) for score, kind in enumerate("mnop")))
    trials = open_tab(page, run)
    box = (plot := chart(page, "Parameters")).bounding_box()
    page.mouse.move(box["x"] + 50, box["y"] + 40)
    page.mouse.down()
    page.mouse.move(box["x"] + 50, box["y"] + 110, steps=4)
    page.mouse.up()
    expect(numbers(trials)).to_have_text(["#2", "#3"])
    brushed = """([plot, wanted]) => {
        const axis = echarts.getInstanceByDom(plot)?.getModel()?.getComponent("parallelAxis");
        const ends = axis?.activeIntervals.flat().map((place) => axis.option.data[place]);
        return `${ends} of ${axis?.option.data}` === wanted;
    }"""
    add(writer, 4, ({"kind": "a"}, 1), ({"kind": "p"}, 2))
    expect(numbers(trials)).to_have_text(["#2", "#3", "#5"])
    for theme in ("light", "dark"):
        page.emulate_media(color_scheme=theme)
        expect(page.locator("html.dark")).to_have_count(int(theme == "dark"))
        page.wait_for_function(brushed, arg=[plot.element_handle(), "o,p of a,m,n,o,p"])
        expect(numbers(trials)).to_have_text(["#2", "#3", "#5"])
    expect(trials.get_by_text("kind: o, p")).to_be_visible()


def test_a_request_that_never_answers_is_given_up_with_a_notice(project, page):
    run, writer = written(project, ({"x": 1}, 1))
    trials = open_tab(page, run)
    expect(numbers(trials)).to_have_count(1)
    held = []
    page.evaluate("{ const wait = (window.wait = setTimeout); setTimeout = (f, ms) => wait(f, Math.min(ms, 2000)) } 0")
    page.route("**/api/run?*", lambda route: held.append(route), times=1)
    expect(page.get_by_text("This may be out of date. Airflow has not answered in 30 seconds.")).to_be_visible()
    page.evaluate("setTimeout = window.wait; 0")
    writer.commit(suggested("search", 1, 2))
    expect(numbers(trials)).to_have_count(2)
    expect(page.get_by_text("out of date")).to_have_count(0)


def test_an_emptied_limit_is_removed(project, page):
    run, _ = written(project, ({"x": 1}, 1), maxExperimentDuration="1h")
    open_tab(page, run)
    page.get_by_role("button", name="Change settings").click()
    page.get_by_label("Time limit").fill("")
    page.get_by_role("button", name="Change the sweep").click()
    expect(page.get_by_text("1 change sent")).to_be_visible()
    assert [one.request.unset for one in read_submissions(run, run.read_state())] == [["maxExperimentDuration"]]


def test_a_run_goes_on_past_a_limit_that_was_removed(project):
    script = "note('began'); number or wait_for('go'); nni.report_final_result(1)"
    keys = {"searchSpace": {"x": choice(1, 2, 3)}, "tuner": {"name": "GridSearch"}, "objective": {"mode": "maximize"}}
    process = project.write(script, maxTrialNumber=1, maxExperimentDuration="1h", **keys).start()
    project.await_notes("began")
    said = project.cli("--max-trial-number", "none", "--max-experiment-duration", "None", command="update").errors()
    assert "set maxTrialNumber to none, maxExperimentDuration to none" in said
    eventually(lambda: RunView(project.open()).news()["run"]["stages"][0]["timeLimit"] is None)
    project.signal("go")
    assert (process.wait(60), project.states()) == (0, ["SUCCEEDED"] * 3)


def test_a_stored_models_repeats_are_compared_with_others_and_too_many_are_said_to_be(project, page):
    script = """
        if "model" in parameters:
            nni.report_final_result(int(open(parameters["model"] + "/model").read()) - parameters["drift"])
        else:
            open(os.environ["NNI_OUTPUT_DIR"] + "/model", "w").write(str(parameters["x"]))
            nni.report_final_result(1)
    """
    keys = {"objective": {"mode": "maximize"}, "champion": {"repeats": 5}, "trialConcurrency": 2}
    keys |= dict.fromkeys(["searchSpace", "tuner", "maxTrialNumber"])
    for drift in (0, 5):
        score = {"inputs": {"model": "<% $stages.train.output %>", "drift": drift}}
        project.write(script, stages={"train": {"searchSpace": {"x": [1, 2]}}, "score": score}, **keys).run(
            run_id=str(drift)
        )
    trials = open_tab(page, project.open("5"))
    expect(page.get_by_role("row", name="The champion's stored model").get_by_role("cell").nth(1)).to_have_text(
        "-3 ± 0"
    )
    page.get_by_role("button", name="champion").click()
    expect(numbers(trials)).to_have_count(15)
    for box in trials.get_by_role("checkbox").all():
        box.press("Space")
    trials.get_by_role("button", name="Compare", exact=True).click()
    expect(page.get_by_role("dialog")).to_contain_text("12 of the 15 ticked trials are shown.")
    expect(page.get_by_role("row", name="built on train")).to_contain_text("no trial of this run")
    open_tab(page, project.open("5"), "history")
    expect(page.get_by_role("region", name="Runs").locator("tbody tr").first).to_contain_text("-3 ± 0 stored model")


def test_a_report_has_every_metric_the_rules_and_the_command_lines_csv(project, page, tmp_path):
    script = r"""
        x, y = parameters["x"], parameters["y"]
        for step in range(3):
            print(f"\r\x1b[32m{step}/3\x1b[0m", end="")
            nni.report_intermediate_result({"a": x * step, "val": {"loss": 10 - step}})
        print("\nsaved")
        assert number not in (1, 2), "é, =broken"
        nni.report_final_result({"a": x, "b": y, "c": x + y, "x": -x, "val": {"loss": 10 - number}})
    """
    objective = [{"metric": name, "mode": "maximize"} for name in "abc"]
    space = {"x": uniform(), "y": {"_type": "loguniform", "_value": [1e-4, 1]}, "kind": choice("p", "q")}
    keys = {"constraints": "val.loss < 99", "tuner": {"name": "Random", "classArgs": {"seed": 1}}, "maxTrialNumber": 8}
    project.write(script, searchSpace=space, objective=objective, stop={"total": {"c": 500}}, **keys).run()
    page.set_viewport_size({"width": 390, "height": 800})
    trials = open_report(project, page, tmp_path)
    expect(page.get_by_role("listitem")).to_contain_text(["only if val.loss < 99", "c would add up to more than 500"])
    expect(page.get_by_role("status").first).to_contain_text("2 of 8 trials failed")
    assert "broken" not in str(RunView(project.open()).news(with_logs=False)) + str(
        RunView(project.open()).csv(with_logs=False)
    )
    trials.get_by_role("button", name="val.loss").click()
    expect(numbers(trials)).to_have_text([f"#{number}" for number in (7, 6, 5, 4, 3, 0, 1, 2)])
    with page.expect_download() as download:
        trials.get_by_role("button", name="Export CSV").click()
    process = project.cli("--format", "csv", command="trials")
    assert download.value.path().read_bytes() == process.output.__self__.read_bytes()
    trials.get_by_label("Filter").fill("val.loss<=4 metrics.x<0")
    expect(numbers(trials)).to_have_text(["#7", "#6"])

    scored = [trial for trial in project.trials() if trial["value"] is not None]

    def assert_drawn(title, choices, wanted, series=SERIES):
        plot = chart(page, title)
        for label, name in choices.items():
            page.locator(".charts").get_by_label(label, exact=True).select_option(name)
        eventually(lambda: sorted(plot.evaluate(series)) == sorted(wanted))

    assert_drawn("Learning curves", {"Metric": "val.loss"}, [[1, 10], [2, 9], [3, 8]])
    assert_drawn("Score by parameter", {"Parameter": "y"}, [[t["parameters"]["y"], t["value"]] for t in scored])
    assert_drawn("Contour", {"Parameter up": "kind"}, [[t["parameters"]["x"], t["parameters"]["kind"]] for t in scored])
    points = [[t["metrics"]["c"], t["metrics"]["b"]] for t in scored]
    assert_drawn("Pareto front", {"Objective across": "c"}, points, SERIES.replace("at(-1)", "at(0)"))
    assert page.evaluate("document.documentElement.scrollWidth") == 390
    trials.get_by_role("button", name="Open trial 7").click()
    expect(page.get_by_label("Log")).to_have_text(re.compile(r"^2/3\nsaved\n$"))


def test_reading_a_run_leaves_the_garbage_collector_alone(project, monkeypatch):
    run, _ = written(project, ({"x": 1}, 1))
    monkeypatch.setattr(gc, "disable", lambda: pytest.fail("It was turned off."))
    assert len(RunView(run).news()["trials"]) == 1


def test_importance_leaves_the_logging_of_other_libraries_alone_and_prints_nothing():
    script = """if True:
        import logging, optuna
        import nni_airflow.algorithms.studies, nni_airflow.transport.object_store
        from nni_airflow.algorithms.importance import importance
        space = {name: {"_type": "uniform", "_value": [0, 1]} for name in "xy"}
        assert importance(space, [({"x": n / 30, "y": n * 7 % 30 / 30}, n) for n in range(30)])
        assert (optuna.logging.get_verbosity(), logging.getLogger("azure").level) == (logging.INFO, logging.NOTSET)
    """
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
