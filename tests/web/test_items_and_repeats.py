"""The Sweep tab of a run with `forEach` or `repeats`."""

import json

import pytest
from playwright.sync_api import expect

from nni_airflow.config.items import key_of
from nni_airflow.engine.steering.inbox import read_submissions
from nni_airflow.engine.stored import records as r
from nni_airflow.errors import InputError
from nni_airflow.web.pages import offline_page
from nni_airflow.web.run_view import RunView
from tests.support.browser import HOSTILE, open_report
from tests.support.project import choice, uniform
from tests.web.support import Writer, finished, suggested

GRID = {"tuner": {"name": "GridSearch"}, "objective": {"mode": "maximize"}, "maxTrialNumber": None}
TWO_GOALS = [{"metric": "accuracy", "mode": "maximize"}, {"metric": "cost", "mode": "minimize"}]


def follow(view):
    """Each call gives what is new since the last, as for a page."""
    cursor = view.news()["cursor"]

    def refresh():
        nonlocal cursor
        news = view.news(cursor)
        cursor = news["cursor"]
        assert not news["isWhole"]
        return news

    return refresh


def test_a_report_lists_the_items_or_shows_one_with_its_repeats(project, page, tmp_path):
    script = """
        name, x, repeat = parameters["name"], parameters["x"], int(os.environ["NNI_TRIAL_REPEAT"])
        print("this is for", name)
        assert name != "empty", "no data"
        nni.report_final_result({1: [9, 0, 0], 2: [3, 4, 5]}[x][repeat] * (-1 if name == "acme" else 1))
    """
    keys = {"forEach": {"name": ["acme", "empty", HOSTILE]}, "toleratedItemFailures": 1, "trialConcurrency": 2}
    project.write(script, searchSpace={"x": choice(1, 2)}, repeats=3, **GRID | keys).run()
    key = key_of({"name": HOSTILE})
    open_report(project, page, tmp_path)
    items = page.get_by_role("region", name="Items")
    rows = items.locator("tbody tr")
    expect(rows.nth(0).get_by_role("cell")).to_have_text(
        ["acme", "name=acme", "succeeded", "6", "-3 ± 5.196", "x=1", ""]
    )
    expect(rows.nth(1)).to_contain_text("AssertionError: no data")
    expect(rows.nth(2).get_by_role("cell")).to_have_text([key, f"name={HOSTILE}", "succeeded", "6", "4 ± 1", "x=2", ""])
    expect(page.get_by_text("2 succeeded, 1 failed")).to_be_visible()
    items.get_by_role("button", name="best score").click()
    expect(rows.locator("td:first-child")).to_have_text([key, "acme", "empty"])
    assert page.evaluate("[window.hacked, document.images.length]") == [None, 0]
    assert "no data" not in RunView(project.open()).news(with_logs=False)["items"][1]["reason"]

    trials = open_report(project, page, tmp_path, "--item", HOSTILE)
    expect(page.get_by_text(f"name={HOSTILE}")).to_be_visible()
    expect(page.locator(".tiles .card").last).to_contain_text("Best score, as the mean of 3 repeats4 ± 1Trial 3")
    expect(trials.get_by_role("columnheader")).to_contain_text(["score", "repeat", "mean", "spread"])
    expect(trials.get_by_role("row").nth(1).get_by_role("cell")).to_contain_text(["#0", "9", "0", "3", "5.196"])
    expect(trials.get_by_role("row").filter(has_text=" best")).to_contain_text(["#3", "#4", "#5"])
    chart = page.get_by_role("img", name="Score of each trial")
    expect(chart.locator("canvas").first).to_be_visible()
    drawn = "plot => echarts.getInstanceByDom(plot).getOption().series.map(one => one.data.map(({value}) => value[1]))"
    assert chart.evaluate(drawn) == [[9, 0, 0, 3, 4, 5], [3, 4], [3, 4, 4]]
    trials.get_by_role("button", name="Open trial 5").click()
    expect(page.get_by_role("dialog").get_by_role("row", name="repeats of its set")).to_contain_text("#3 3 #4 4 #5 5")
    expect(page.get_by_role("dialog").get_by_label("Log")).to_contain_text(f"this is for {HOSTILE}")
    assert page.evaluate("[window.hacked, document.images.length]") == [None, 0]


def test_two_thousand_items_are_paged_and_a_refresh_has_only_those_that_changed(project, page, tmp_path):
    run = project.write(forEach={"store": list(range(2000))}).plan()
    writer, view = Writer(run), RunView(run)
    of_list, of_seven = follow(view), follow(view.for_item("7"))
    writer.commit(suggested("search@1999", 0, 0.5), finished("search@1999", 0, 8), suggested("search@7", 0, 0.25))
    assert [(row["key"], row["status"], row["done"], row["budget"]) for row in of_list()["items"]] == [
        ("1999", "RUNNING", 1, 3),
        ("7", "RUNNING", 0, 3),
    ]
    assert [row["parameters"] for row in of_seven()["trials"]] == [{"x": 0.25}]
    writer.commit(r.SearchEnded("search@1999", "SUCCEEDED", None))
    assert ([row["status"] for row in of_list()["items"]], of_seven()["trials"]) == (["SUCCEEDED"], [])
    assert view.for_item("1999").news()["run"]["status"] == "SUCCEEDED"

    (report := tmp_path / "report.html").write_text(offline_page(view), encoding="utf-8")
    page.goto(report.as_uri())
    items = page.get_by_role("region", name="Items")
    expect(page.get_by_text("1 succeeded, 1 running, 1998 waiting")).to_be_visible()
    items.get_by_role("button", name="Next").click()
    expect(items.get_by_role("status")).to_have_text("26 to 50 of 2000")
    items.get_by_label("Filter").fill("store=199")
    expect(items.get_by_role("status")).to_have_text("1 to 11 of 11, filtered from 2000")
    items.get_by_label("State").select_option("succeeded")
    expect(items.locator("tbody td:first-child")).to_have_text(["1999"])

    writer.commit(r.Concluded("CANCELED", "me"))
    assert sorted(row["status"] for row in of_list()["items"]) == ["CANCELED"] * 1999 + ["SUCCEEDED"]


def test_an_items_view_reads_no_record_again_and_steers_only_that_item(project, monkeypatch):
    run = project.write(forEach={"name": ["a", "b c"]}, searchSpace={"x": choice(0.5, 1.0), "y": uniform()}).plan()
    writer, view, key = Writer(run), RunView(run), key_of({"name": "b c"})
    writer.commit(r.Amended(f"search@{key}", "max_trial_number", 3, 5))
    view.news()
    with monkeypatch.context() as patch:
        patch.setattr("nni_airflow.engine.stored.state.State.apply", lambda *_: pytest.fail("It was read again."))
        assert [view.for_item(item).news()["run"]["stages"][0]["budget"] for item in ("a", "b c")] == [3, 5]
    view.for_item(key).steer({"action": "update", "maxTrialNumber": 1}, "me")
    view.steer({"action": "update", "item": "a", "searchSpace": {"x": choice(0.5, 1)}}, "me")
    view.steer({"action": "update", "maxTrialNumber": 2}, "me")
    submitted = [submission.request for submission in read_submissions(run, run.read_state())]
    assert [request.item for request in submitted] == [key, "a", None]
    assert json.dumps(submitted[1].search_space) == json.dumps({"x": choice(0.5, 1.0)})
    for unknown in ("c", "../a", ""):
        with pytest.raises(InputError, match="there is no item"):
            view.for_item(unknown)


def test_a_refresh_has_all_the_repeats_of_a_set_whose_mean_has_changed_and_the_front_is_of_sets(project):
    run = project.write(repeats=2, objective=TWO_GOALS, tuner={"name": "Random"}).plan()
    writer, refresh = Writer(run), follow(RunView(run))

    def after(*records):
        writer.commit(*records)
        news = refresh()
        rows = {row["number"]: (row["repeat"], row.get("own"), row.get("values")) for row in news["trials"]}
        return rows, news["run"]["stages"][0]["front"]

    assert list(after(suggested("search", 0, 1, repeats=2), suggested("search", 2, 2, repeats=2))[0]) == [0, 1, 2, 3]
    assert after(finished("search", 0, 9, 0)) == ({0: (0, [9, 0], None)}, [])
    assert after(finished("search", 1, 1, 4)) == ({0: (0, [9, 0], [5, 2]), 1: (1, [1, 4], [5, 2])}, [0])
    failure = r.Finished("search", 3, "FAILED", None, None, "it broke", 1)
    writer.commit(finished("search", 2, 6, 1), failure)
    assert [row["reason"] for row in refresh()["trials"]] == ["in repeat 1, it broke", "it broke"]
    assert after(r.Reopened("search", 3), finished("search", 3, 6, 1)) == (
        {2: (0, [6, 1], [6, 1]), 3: (1, [6, 1], [6, 1])},
        [2],
    )
