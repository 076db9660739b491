"""What each format version stored must go on opening. A folder here is never written again."""

import shutil
from pathlib import Path

from nni_airflow import load_trials
from tests.support.project import uniform

FORMAT_1 = Path(__file__).parent / "1"


def test_a_journal_of_format_1_opens_whole():
    trials = load_trials(str(FORMAT_1 / "recurring" / "first"))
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
    winner = load_trials(str(FORMAT_1 / "recurring" / "first"))[-1]["parameters"]
    project.name = "recurring"
    keys = {"searchSpace": {"x": uniform()}, "warmStart": True, "champion": {"repeats": 2}, "maxTrialNumber": 1}
    champion = project.write(**keys).run("--logical-date", "2030-01-01")["champion"]
    assert project.trials()[0]["parameters"] == winner
    assert (champion["promoted"], champion["runId"], champion["parameters"]) == (False, "first", winner)
