"""What each format version stored must go on opening. A folder here is never written again."""

import json
import shutil
from pathlib import Path

import pytest

from nni_airflow import load_trials
from nni_airflow.engine.stored import records as r
from nni_airflow.engine.stored.journal import Journal
from nni_airflow.spec.masking import masked
from nni_airflow.spec.pipeline import pipeline_of
from nni_airflow.spec.sweep import Sweep
from nni_airflow.transport.storage import Folder
from tests.support.project import uniform

FORMAT_1 = Path(__file__).parent / "1"


def test_a_journal_of_format_1_opens_whole():
    trials = load_trials(FORMAT_1 / "recurring" / "first")
    assert [(trial["stage"], trial["state"]) for trial in trials] == [
        ("search", "SUCCEEDED"),
        ("search", "FAILED"),
        ("search", "SUCCEEDED"),
        *[("champion", "SUCCEEDED")] * 2,
    ]
    assert all(trial["value"] == trial["parameters"]["x"] for trial in trials if trial["state"] == "SUCCEEDED")
    assert trials[0]["intermediates"] == [0.5]


def test_a_history_of_format_1_starts_the_next_run_and_defends_its_champion(project):
    shutil.copytree(FORMAT_1, project.root)
    winner = load_trials(FORMAT_1 / "recurring" / "first")[-1]["parameters"]
    project.name = "recurring"
    keys = {"searchSpace": {"x": uniform()}, "warmStart": True, "champion": {"repeats": 2}, "maxTrialNumber": 1}
    champion = project.write(**keys).run("--logical-date", "2030-01-01")["champion"]
    assert project.trials()[0]["parameters"] == winner
    assert (champion["promoted"], champion["runId"], champion["parameters"]) == (False, "first", winner)


def test_a_steered_pipeline_of_format_1_resumes_and_keeps_every_trial(project):
    shutil.copytree(FORMAT_1, project.root)
    shutil.copytree(FORMAT_1 / "code", project.folder, dirs_exist_ok=True)
    project.name = "pipeline"
    before = project.trials("steered")
    assert [(trial["stage"], trial["attempts"]) for trial in before[:4]] == [
        *[("first", attempts) for attempts in (1, 4, 1)],
        ("second", 1),
    ]
    assert project.run("--resume", run_id="steered")["best"]["parameters"] == {"y": 5, "base": 1}
    assert project.trials("steered") == before


def test_every_kind_of_record_has_a_stored_sample_that_reads():
    records = [
        *(record for plan in FORMAT_1.glob("*/*/plan.json") for record in Journal(Folder(plan.parent)).read()),
        *(r.CODEC.unpack(json.loads(line)) for line in (FORMAT_1 / "other-records.jsonl").read_text().splitlines()),
    ]
    assert set(map(type, records)) == {leaf for kind in r.Record.__args__ for leaf in kind.__subclasses__() or [kind]}


@pytest.mark.parametrize("path", sorted(FORMAT_1.glob("configs/*")), ids=lambda path: path.stem)
def test_a_config_as_plans_of_format_1_store_it_loses_nothing(path):
    stored = json.loads(path.read_text())
    sweep = Sweep.model_validate(stored)
    assert (masked(sweep), list(pipeline_of(sweep))) == (stored, list(stored["stages"]) or ["search"])


def test_a_run_of_a_later_format_does_not_hide_the_others(project):
    project.write().run()
    (later := project.root / project.name / "later").mkdir()
    (later / "plan.json").write_text('{"format": 99}')
    listing = project.cli("--format", "json", command="trials", run_id=None)
    assert (len(listing.json()), "version 99" in listing.errors()) == (3, True)
