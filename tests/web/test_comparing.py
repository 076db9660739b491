"""What has changed between two runs, and why the champion changed or stayed."""

import json

import pytest
from playwright.sync_api import expect

from nni_airflow.config.masking import secrets_in_code
from nni_airflow.engine.comparing.runs import compare_runs
from tests.support.browser import HOSTILE
from tests.support.project import choice
from tests.web.support import open_tab

SCRIPT = """
    API_KEY = "{key}"  # {remark}
    open(os.path.join(os.environ["NNI_OUTPUT_DIR"], "model"), "w").write(os.environ["NNI_EXP_ID"])
    noise = int(os.environ.get("NNI_TRIAL_SEED", 0)) % 3 / 1e7
    nni.report_final_result(0.9999 + (parameters["x"] - parameters["drift"]) / 1e5 + noise)
"""


def run_twice(project):
    keys = {
        "champion": {"repeats": 3},
        "keepRuns": 1,
        "tuner": {"name": "GridSearch"},
        "objective": {"mode": "maximize"},
    }
    project.add("old.py", "pass\n")
    script = SCRIPT.format(key="first-secret-value", remark="plain")
    project.write(
        script, searchSpace={"x": choice(1, 2)}, inputs={"drift": 0}, env={"TOKEN": "hunter2hunter2"}, **keys
    ).run(run_id="monday")
    (project.folder / "old.py").unlink()
    (project.folder / "weights.bin").write_bytes(bytes(range(256)))
    script = SCRIPT.format(key="second-secret-value", remark=HOSTILE)
    keys |= {"maxTrialNumber": 5, "env": {"TOKEN": "hunter3hunter3"}, "trialCommand": "python -u trial.py"}
    project.write(script, searchSpace={"x": choice(2, 5)}, inputs={"drift": 1}, **keys).run(run_id="tuesday")


def test_two_runs_are_compared_on_the_command_line_and_in_the_tab_though_one_is_pruned(project, page):
    run_twice(project)
    assert project.open("monday").is_pruned
    flags = ["--run-id", "monday", "--run-id", "tuesday"]
    found = project.cli(*flags, "--json", command="compare", run_id=None).json()
    assert {file["name"]: (file["change"], bool(file["diff"])) for file in found["code"]["files"]} == {
        "old.py": ("removed", True), "trial.py": ("edited", True), "weights.bin": ("added", False),
    }  # fmt: skip
    assert {one["key"]: one["values"] for one in found["config"]} == {
        "maxTrialNumber": [3, 5], "trialCommand": ["python trial.py", "python -u trial.py"],
    }  # fmt: skip
    assert found["searchSpace"] == [{"key": "x", "values": [choice(1, 2), choice(2, 5)]}]
    assert {"key": "inputs.drift", "values": [0, 1]} in found["inputs"]
    assert [run["best"]["parameters"] for run in found["runs"]] == [{"x": 2}, {"x": 5}]
    printed = project.cli(*flags, command="compare", run_id=None).output()
    assert "Code: old.py is removed, trial.py is edited, weights.bin is added." in printed
    assert '+API_KEY = "***"' in printed
    assert not [secret for secret in ("secret-value", "hunter") if secret in printed + json.dumps(found)]
    assert "trial.py" not in str(compare_runs(project.open("monday"), project.open("tuesday"), with_code=False))
    assert "it takes two runs" in project.refusal(command="compare", run_id="monday")

    page.set_viewport_size({"width": 390, "height": 800})
    open_tab(page, project.open("tuesday"), "history")
    rows = page.get_by_role("region", name="Runs").locator("tbody tr")
    expect(rows.locator("td:nth-child(4)")).to_have_text(["0.99994", "0.99992"])
    expect(rows.first).to_contain_text("retrained")
    rows.first.get_by_role("button", name="version 2, promoted").press("Enter")
    dialog = page.get_by_role("dialog")
    expect(dialog).to_contain_text("The challenger is better than the champion")
    expect(dialog).to_contain_text("The mean of trial 1 is 3e-5 (0.003%) higher than that of the champion, retrained.")
    expect(dialog.get_by_role("columnheader")).to_contain_text(["repeat 0", "repeat 1", "repeat 2"])
    page.keyboard.press("Escape")
    for box in page.get_by_role("checkbox").all():
        box.press("Space")
    page.get_by_role("button", name="Compare", exact=True).press("Enter")
    expect(dialog.get_by_label("Changes of trial.py")).to_contain_text(f'+API_KEY = "***"  # {HOSTILE}')
    expect(dialog.get_by_role("row", name="maxTrialNumber").get_by_role("cell")).to_have_text(["3", "5"])
    (plot := dialog.get_by_role("img", name="Both runs by parameter")).scroll_into_view_if_needed()
    expect(plot.locator("canvas").first).to_be_visible()
    assert page.evaluate("[window.hacked, document.images.length, document.documentElement.scrollWidth]") == [
        None,
        0,
        390,
    ]


@pytest.mark.parametrize(
    "line",
    [
        'password: str = "{}"', "os.environ['HF_TOKEN'] = '{}'", 'os.environ.setdefault("DB_PASSWORD", "{}")',
        "export API_KEY={}", "  secret: {}  # old", 'connect("postgresql://me:{}@db/x")', "login --password {}",
        'client = Client("{}a1B2c3D4e5F6g7H8")', "-----BEGIN PRIVATE KEY-----\n{}\n-----END PRIVATE KEY-----",
    ],
)  # fmt: skip
def test_a_secret_in_code_is_found(line):
    assert any("s3cr3tw0rd" in found for found in secrets_in_code(line.format("s3cr3tw0rd")))


def test_ordinary_code_has_no_secret():
    code = 'token = get_token()\nsorted(rows, key=len)\nmodel = "bert-base-uncased"\npassword = os.environ["PW"]'
    assert not list(secrets_in_code(code))
