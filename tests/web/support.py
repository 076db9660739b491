"""Runs whose journals a test writes, and the tabs without an Airflow around them."""

import json
import math
from urllib.parse import parse_qs, urlsplit

from nni_airflow.engine.comparing.runs import compare_runs
from nni_airflow.engine.past import describe_past
from nni_airflow.engine.stored import records as r
from nni_airflow.engine.stored.journal import Journal
from nni_airflow.engine.stored.run import Run
from nni_airflow.web import pages
from nni_airflow.web.run_view import RunView


class Writer:
    """Writes a planned run's journal in its dispatcher's place, so that each refresh sees known records."""

    def __init__(self, run):
        self.journal = Journal(run.storage)
        self.journal.take_over(0)
        for search in run.searches:
            self.journal.record(r.Offered(search, [{"upstream": {}}], True))
        self.journal.commit()

    def commit(self, *records):
        for record in records:
            self.journal.record(record)
        self.journal.commit()


def suggested(search, number, x, repeats=1):
    return r.Suggested(search, number, {"x": x}, None, 0, 0, None, repeats)


def finished(search, number, *values):
    return r.Finished(search, number, "SUCCEEDED", list(map(float, values)), list(values), None, 1)


def open_tab(page, run, name="sweep"):
    """The browser's requests are answered here, from the views that the routes call."""
    view = RunView(run)
    answers = {
        "sweeps": lambda **_: {"sweeps": ["plan"], "mayEdit": True, "dagRunState": "running"},
        "run": lambda cursor=("",), **_: view.news(cursor[0]),
        "trials": lambda stage, number, **_: view.details(stage[0], list(map(int, number))),
        "log": lambda stage, number, **_: view.log(stage[0], int(number[0])),
        "importance": lambda stage, **_: view.importance(stage[0]),
        "history": lambda **_: describe_past(run.history, run.history.runs(math.inf)) | {"items": [], "mayEdit": False},
        "compare": lambda a, b, **_: compare_runs(*(Run.open(f"{run.experiment}/{id}") for id in (*a, *b))),
    }

    def answer(route):
        address = urlsplit(route.request.url)
        kind, _, rest = address.path.removeprefix("/nni/").partition("/")
        if kind == "static":
            route.fulfill(path=pages.STATIC / rest)
        elif rest == "requests":
            route.fulfill(json={"id": view.steer(route.request.post_data_json, "me")})
        elif kind == "api":
            route.fulfill(body=json.dumps(answers[rest](**parse_qs(address.query))))
        else:
            route.fulfill(body=pages.online_page(kind, has_login_cookie=True), content_type="text/html")

    page.route("**/nni/**", answer)
    page.goto(f"http://localhost/nni/{name}?run=one")
    return page.get_by_role("region", name="Trials")
