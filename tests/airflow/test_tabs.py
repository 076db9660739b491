"""The Sweep and History tabs in a real Airflow, which runs under a URL prefix."""

import shutil
from urllib.parse import quote

import httpx
import pytest
from playwright.sync_api import expect

from nni_airflow import compat
from nni_airflow.config.items import key_of
from nni_airflow.testing import eventually

pytestmark = [pytest.mark.xdist_group("airflow"), pytest.mark.matrix]


@pytest.fixture(scope="module")
def steered(airflow, projects):
    """A run in which two trials have ended, and one is held. Its id is awkward."""
    run_id = "by_hand:+1~"
    airflow.trigger("steered", dag_run_id=run_id)
    eventually(lambda: len(projects["steered"].notes("began")) == 3, timeout=300)
    return run_id


def client_of(airflow, user):
    client = httpx.Client(base_url=f"{airflow.url}/nni/dags/steered", trust_env=False, timeout=120)
    if user:
        client.headers["Authorization"] = f"Bearer {airflow.token(user)}"
    return client


def frame_of(page):
    return page.frame_locator("iframe") if compat.shows_tabs() else page


def choose(tab, button, title):
    button.click()
    tab.get_by_role("dialog", name=title).get_by_role("button", name=title).click()
    expect(tab.locator("dialog.narrow")).to_be_hidden()


def open_history(airflow, page, dag_id):
    page.goto(
        f"{airflow.url}/" + ("dags/{}/plugin/history" if compat.shows_tabs() else "nni/dags/{}/history").format(dag_id)
    )
    return frame_of(page)


def test_every_route_checks_the_permission_for_its_dag(airflow, steered):
    query = {"run": steered, "sweep": "plan", "stage": "search", "number": 0}
    routes = [
        *(["sweep", "history", "static/common.js"] * compat.has_login_cookie()),
        *(f"api/{name}" for name in ("sweeps", "run", "trials", "log", "importance", "history", "csv")),
    ]
    change = {"params": query, "json": {"action": "update"}, "headers": {"X-Requested-With": "nni-airflow"}}
    for user, reading, changing in (
        (None, 401, 401),
        ("outsider", 403, 403),
        ("viewer", 200, 403),
        ("admin", 200, 400),
    ):
        client = client_of(airflow, user)
        assert {route: client.get(route, params=query).status_code for route in routes} == dict.fromkeys(
            routes, reading
        )
        assert [client.post(f"api/{name}", **change).status_code for name in ("requests", "history")] == [changing] * 2
    for user, status in ((None, 401), ("outsider", 403), ("viewer", 400)):
        assert client_of(airflow, user).get("api/item-histories", params=query | {"item": "a"}).status_code == status
        assert client_of(airflow, user).get("api/compare", params=query | {"a": "..", "b": "b"}).status_code == status
    assert client_of(airflow, "viewer").get("api/sweeps", params=query).json()["mayEdit"] is False
    logless = client_of(airflow, "logless")
    assert [logless.get(f"api/{name}", params=query).status_code for name in ("run", "log")] == [200, 403]
    for headers in ({}, change["headers"] | {"Sec-Fetch-Site": "cross-site"}):
        for name in ("requests", "history"):
            assert client.post(f"api/{name}", **change | {"headers": headers}).status_code == 403
    assert client.get("static/..%2Froutes.py").status_code == 404
    assert client.get("api/log", params=query | {"stage": "../.."}).json() == ""


def test_an_xcom_cannot_point_at_another_dags_run(airflow, steered):
    address = airflow.xcom(f"dags/steered/dagRuns/{steered}", "plan", key="nni_run")
    run = airflow.trigger("skipped")
    assert airflow.final_state(run) == "success"
    airflow.api("POST", f"{run}/taskInstances/no_data/xcomEntries", key="nni_run", value=address)
    query = {"run": run.rpartition("/")[2], "sweep": "no_data"}
    answer = client_of(airflow, "admin").get("../skipped/api/run", params=query)
    assert (answer.status_code, "sees no run of this DAG" in answer.text) == (503, True)


def test_a_sweep_is_watched_and_steered_in_its_tab(airflow, projects, steered, page):
    run, project = f"dags/steered/dagRuns/{steered}", projects["steered"]
    if compat.shows_tabs():
        page.goto(f"{airflow.url}/dags/steered/runs/{quote(steered, safe='')}")
        page.get_by_role("link", name="Sweep").click()
    else:
        page.goto(f"{airflow.url}/dags/steered/runs/{quote(steered, safe='')}/tasks/plan/details")
        page.goto(page.get_by_role("link", name="Sweep").get_attribute("href"))
    tab = frame_of(page)
    expect(tab.get_by_text("2 of 4")).to_be_visible()
    page.evaluate("document.documentElement.classList.add('dark')")
    expect(tab.locator("html")).to_have_class("dark")
    trials = tab.get_by_role("region", name="Trials")
    trials.get_by_label("Filter").fill("succeeded")

    tab.get_by_role("button", name="Change settings").click()
    form = tab.locator("dialog.narrow")
    form.get_by_label("Search space").fill('{"x": {"_type": "uniform", "_value": [9, 1]}}')
    form.get_by_role("button", name="Change the sweep").click()
    expect(form.get_by_role("alert")).to_contain_text("Swap them")
    form.get_by_label("Search space").fill('{"x": {"_type": "uniform", "_value": [1, 9]}}')
    form.get_by_label("Trials in all").fill("6")
    form.get_by_role("button", name="Change the sweep").click()
    expect(tab.get_by_text("2 of 6")).to_be_visible()
    expect(trials.get_by_label("Filter")).to_have_value("succeeded")
    trials.get_by_label("Filter").fill("")

    tab.get_by_role("button", name="Add a trial").click()
    form.get_by_label("x").fill("100")
    form.get_by_label("x").press("Enter")
    expect(tab.get_by_text("2 of 7")).to_be_visible()
    trials.get_by_role("button", name="Open trial 2").click()
    trial = tab.get_by_role("dialog", name="Trial", exact=True)
    expect(trial.get_by_label("Log")).to_contain_text("<b>trial 2</b>")
    project.signal("speak")
    expect(trial.get_by_label("Log")).to_contain_text("more")
    trial.get_by_role("button", name="Stop this trial").click()
    form.get_by_role("button", name="Stop trial 2").click()
    expect(trial).to_contain_text("admin stopped it")
    trial.get_by_role("button", name="Close").click()
    expect(tab.get_by_text("4 of 7")).to_be_visible()
    tab.get_by_role("button", name="Finish early").click()
    form.get_by_role("button", name="Finish early").click()
    assert airflow.final_state(run) == "success"
    assert airflow.xcom(run, "result")["best"]["parameters"] == {"x": 100}
    expect(tab.get_by_role("cell", name="admin", exact=True)).to_have_count(4)

    (link,) = airflow.api("GET", f"{run}/taskInstances/search.trial/links?map_index=1")["extra_links"].values()
    page.goto("about:blank")
    page.goto(link)
    expect(page.get_by_role("dialog").get_by_role("heading", name="Trial 1")).to_be_visible()


def test_three_runs_are_compared_on_one_page_with_no_dispatcher_alive(airflow, page):
    tab = open_history(airflow, page, "compared")
    expect(tab.get_by_text("No sweep of this DAG has ended yet")).to_be_visible()
    runs = [
        airflow.trigger("compared", conf={"searchSpace": {"x": {"_type": "choice", "_value": [x]}}})
        for x in (11, 33, 22)
    ]
    assert [airflow.final_state(run) for run in runs] == ["success"] * 3
    page.reload()
    rows = tab.get_by_role("region", name="Runs").get_by_role("row")
    expect(rows).to_have_count(4)
    for x in (11, 22, 33):
        expect(rows.filter(has_text=f"x={x}").get_by_role("cell").nth(3)).to_have_text(str(x))
    expect(rows.last.get_by_role("cell").nth(6)).to_contain_text(" s")
    expect(tab.get_by_role("region", name="Versions")).to_contain_text("x=")
    expect(tab.get_by_role("img", name="Best score").locator("canvas")).to_be_visible()
    for x in (11, 22):
        rows.filter(has_text=f"x={x}").get_by_role("checkbox").check()
    tab.get_by_role("button", name="Compare", exact=True).click()
    expect(tab.get_by_role("region", name="Search space")).to_contain_text("[22]")
    expect(tab.get_by_role("region", name="Code")).to_contain_text("No change.")
    tab.get_by_role("button", name="Close").click()
    pair = {"sweep": "plan", **{key: run.rpartition("/")[2] for key, run in zip("ab", runs[1:], strict=True)}}
    assert client_of(airflow, "logless").get("../compared/api/compare", params=pair).json()["code"] is None
    rows.filter(has_text="x=22").get_by_role("link").click()
    expect(tab.get_by_role("heading", name="Score of each trial")).to_be_visible()
    expect(tab.get_by_role("region", name="Trials")).to_contain_text("22")

    shutil.rmtree(airflow.xcom(runs[-1], "result")["run"])
    assert "has been deleted" in client_of(airflow, "admin").get("../compared/api/compare", params=pair).text
    history = client_of(airflow, "viewer").get("../compared/api/history", params={"sweep": "plan"})
    assert (len(history.json()["runs"]), history.json()["mayEdit"]) == (3, False)


def test_the_history_tab_restores_pins_and_excludes_and_records_who_did(airflow, page):
    for x in (1, 2):
        run = airflow.trigger("restored", conf={"searchSpace": {"x": {"_type": "choice", "_value": [x]}}})
        assert airflow.final_state(run) == "success"
    tab = open_history(airflow, page, "restored")
    choose(tab, tab.get_by_role("button", name="Restore"), "Restore version 1")
    expect(tab.get_by_text("Version 3, trained for")).to_contain_text("x=1")
    choose(tab, tab.get_by_role("button", name="Pin"), "Pin the champion")
    expect(tab.get_by_text("admin pinned it on")).to_be_visible()
    choose(tab, tab.get_by_role("button", name="Exclude").first, "Exclude the run")
    expect(tab.get_by_role("button", name="Include")).to_have_count(1)
    choose(tab, tab.get_by_role("button", name="Unpin"), "Unpin the champion")
    actions = tab.get_by_role("region", name="Actions").get_by_role("row").filter(has_text="admin")
    expect(actions).to_contain_text(
        ["unpinned version 3", "excluded the run manual", "pinned version 3", "restored version 1"]
    )
    events = airflow.api("GET", "assets/events?limit=100")["asset_events"]
    assert sorted(event["extra"]["version"] for event in events if event["name"] == "restored.champion") == [1, 2, 3]

    change = {"params": {"sweep": "plan"}, "headers": {"X-Requested-With": "nni-airflow"}}
    for request in (
        [],
        {"action": ["pin"]},
        {"action": "restore", "version": "1"},
        {"action": "restore", "version": 9},
    ):
        assert client_of(airflow, "admin").post("../restored/api/history", json=request, **change).status_code == 400


def test_items_are_listed_opened_and_steered_and_each_has_its_own_history(airflow, projects, page):
    dag, name = "customers_each", "<i>Süd</i>"
    run, key = airflow.trigger(dag, dag_run_id="all"), key_of({"customer": name})
    page.goto(
        f"{airflow.url}/"
        + (f"dags/{dag}/runs/all/plugin/sweep" if compat.shows_tabs() else f"nni/dags/{dag}/sweep?run=all")
    )
    tab = frame_of(page)
    items = tab.get_by_role("region", name="Items")
    items.get_by_label("Filter").fill("süd")
    expect(items.locator("tbody td")).to_contain_text([key, f"customer={name}", "running"])
    tab.get_by_role("button", name="Change settings").click()
    tab.get_by_label("Trials for each item").fill("3")
    tab.get_by_label("Trials for each item").press("Enter")
    expect(tab.locator("dialog.narrow")).to_be_hidden()
    items.get_by_role("link", name=key).press("Enter")
    tab.get_by_role("region", name="Trials").get_by_role("button", name="Open trial 0").press("Enter")
    trial = tab.get_by_role("dialog", name="Trial", exact=True)
    expect(trial.get_by_label("Log")).to_contain_text(f"<b>for {name}")
    choose(tab, trial.get_by_role("button", name="Stop this trial"), "Stop trial 0")
    expect(trial).to_contain_text("admin stopped it")
    trial.get_by_role("button", name="Close").click()
    tab.get_by_role("link", name="All items").click()
    expect(items.get_by_label("Filter")).to_have_value("süd")
    projects[dag].signal("go")
    expect(items.locator("tbody td")).to_contain_text([key, "succeeded", "5", "10"])
    items.get_by_role("link", name=key).click()
    expect(tab.get_by_role("heading", name="A new champion.")).to_be_visible()
    assert airflow.final_state(run) == "success"

    tab = open_history(airflow, page, dag)
    items = tab.get_by_role("region", name="Items")
    expect(items.locator("tbody td:last-child")).to_have_text(["version 1: 4 ± 0", "version 1: 10 ± 0"])
    choose(tab, tab.get_by_role("button", name="Exclude"), "Exclude the run")
    expect(tab.get_by_role("button", name="Include")).to_be_visible()
    items.get_by_role("link", name=key).press("Enter")
    expect(tab.get_by_role("region", name="Runs")).to_contain_text("excluded for all items")
    choose(tab, tab.get_by_role("button", name="Pin"), "Pin the champion")
    expect(tab.get_by_text("admin pinned it on")).to_be_visible()

    client, change = client_of(airflow, "admin"), {"headers": {"X-Requested-With": "nni-airflow"}}
    for request in ({"action": "restore", "version": 1}, {"action": "exclude", "runId": "all"}):
        client.post(f"../{dag}/api/history?sweep=plan", json=request | {"item": "acme"}, **change).raise_for_status()
    tab.get_by_role("link", name="All items").click()
    expect(items.locator("tbody td:last-child")).to_have_text(["version 2: 4 ± 0", "version 1, pinned: 10 ± 0"])
    events = airflow.api("GET", "assets/events?limit=100")["asset_events"]
    announced = [(one["extra"]["item"], one["extra"]["version"]) for one in events if one["name"] == f"{dag}.champion"]
    assert sorted(announced) == [("acme", 1), ("acme", 2), (key, 1)]

    query = {"run": "all", "sweep": "plan"}
    pasts = [client.get(f"../{dag}/api/history", params=query | {"item": item}).json() for item in ("acme", key)]
    assert [past["runs"][0]["isExcluded"] for past in pasts] == [True, False]
    query["item"] = "../acme"
    answers = [client.get(f"../{dag}/api/{route}", params=query) for route in ("run", "history", "item-histories")]
    answers.append(client.post(f"../{dag}/api/history", params=query, json={"action": "pin"}, **change))
    assert [(answer.status_code, "there is no item" in answer.text) for answer in answers] == [(400, True)] * 4
