"""The Sweep tab of a running sweep with 10,000 finished trials, in Chromium against a real Airflow."""

import shutil
import statistics
import tempfile
import time
from pathlib import Path

from playwright.sync_api import Browser, Page, Response, sync_playwright

from benchmarks.common import report, write_sweep
from tools.local_airflow import LocalAirflow, free_port

TRIALS, MORE, REPEATS = 10_000, 10, 5
_SPACE = {name: {"_type": "uniform", "_value": [0, 1]} for name in "abcx"}
_DAG = "from nni_airflow import build_dag  # for airflow\n\ndag = build_dag({config!r})\n"
# These are tried at each frame. Waiting for a locator would add up to half a second.
_HAS_TASKS = "() => document.querySelector('tbody')?.textContent.includes('dispatch')"
_HAS_TABLE_AND_CHART = "() => ['tbody tr', 'canvas'].every((part) => frames[0]?.document.querySelector(part))"
_TRIAL = """\
import os, time, nni

score = sum(nni.get_next_parameter().values())
if nni.get_sequence_id() >= {trials}:
    open({held!r}, "w").close()
    while not os.path.exists({gate!r}):
        time.sleep(0.5)
for step in range(5):
    nni.report_intermediate_result(score * step / 5)
nni.report_final_result(score)
"""


def write_dag(folder: Path) -> Path:
    script = _TRIAL.format(trials=TRIALS, held=str(folder / "held"), gate=str(folder / "gate"))
    keys = {"experimentName": "large", "searchSpace": _SPACE, "airflow": {"trialTasks": 0}}
    config = write_sweep(folder, TRIALS + MORE, script, **keys)
    (folder / "dags").mkdir()
    (folder / "dags" / "large.py").write_text(_DAG.format(config=str(config)))
    return folder / "dags"


def visit(browser: Browser, airflow: LocalAirflow, run: str) -> tuple[Page, float, float]:
    """With an empty cache. Returns the seconds for Airflow's page of the run, and from a click on the tab."""
    page = browser.new_page(viewport={"width": 1500, "height": 1000})
    page.context.add_cookies([{"name": "_token", "value": airflow.token("admin"), "url": f"{airflow.url}/"}])
    began = time.perf_counter()
    page.goto(f"{airflow.url}/{run.replace('dagRuns', 'runs')}")
    page.wait_for_function(_HAS_TASKS)
    theirs = time.perf_counter() - began
    page.wait_for_timeout(3000)  # Airflow's page goes on loading
    link = page.get_by_role("link", name="Sweep")
    link.hover()
    began = time.perf_counter()
    link.click()
    page.wait_for_function(_HAS_TABLE_AND_CHART)
    return page, theirs, time.perf_counter() - began


def refresh_sizes(page: Page, gate: Path) -> tuple[int, int]:
    """The bytes of a refresh with no news, and of all that bring the last trials."""
    with page.expect_response("**/api/run?*") as quiet:
        pass
    answers: list[Response] = []
    page.on("response", lambda response: answers.append(response) if "/api/run?" in response.url else None)
    gate.touch()
    page.frame_locator("iframe").get_by_text(f"{TRIALS + MORE} succeeded").wait_for(timeout=120_000)
    return len(quiet.value.body()), sum(len(answer.body()) for answer in answers if answer.json()["trials"])


def main() -> bool:
    with tempfile.TemporaryDirectory() as name, sync_playwright() as playwright:
        folder = Path(name)
        with LocalAirflow(folder / "airflow", write_dag(folder), free_port()) as airflow:
            run = airflow.trigger("large")
            airflow.wait_for((folder / "held").exists, f"{TRIALS} trials", timeout=3600)
            browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
            times = []
            for _ in range(1 + REPEATS):
                page, *seconds = visit(browser, airflow, run)
                times.append(seconds)
                page.close()
            page, *_ = visit(browser, airflow, run)
            query = f"run={run.rpartition('/')[2].replace('+', '%2B')}&sweep=plan"
            whole = len(page.request.get(f"{airflow.url}/nni/dags/large/api/run?{query}").body())
            quiet, news = refresh_sizes(page, folder / "gate")
            airflow.final_state(run)
    first, (theirs, later) = times[0][1], map(statistics.median, zip(*times[1:], strict=True))
    print(f"Airflow's own page of the run   {theirs:5.2f} s")
    print(f"The tab, for its first viewer   {first:5.2f} s, {first / theirs:.2f} times that")
    print(f"The tab, for later ones         {later:5.2f} s, {later / theirs:.2f} times that")
    print(f"All trials {whole:,} bytes; a refresh with no news {quiet:,}; {MORE} more trials {news:,}")
    is_quick = report(f"Usable in {max(first, later):.2f} s; the target is 2", max(first, later) <= 2)
    return (
        report(f"{MORE} more trials cost {news / whole:.2%} of all; the target is 1%", news <= whole / 100) and is_quick
    )
