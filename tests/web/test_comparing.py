"""What has changed between two runs, and why the champion changed or stayed."""

import json
import re

import pytest
from playwright.sync_api import expect

from nni_airflow.engine.comparing.runs import compare_runs
from nni_airflow.engine.comparing.secrets import secrets_in_code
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
    printed = project.cli(command="compare", run_id=None).output()
    assert re.search(r"standing champion's score +- +0.99991\b", printed)
    assert "Code: old.py is removed, trial.py is edited, weights.bin is added." in printed
    assert '+API_KEY = "***"' in printed
    assert not [secret for secret in ("secret-value", "hunter") if secret in printed + json.dumps(found)]
    assert "trial.py" not in str(compare_runs(project.open("monday"), project.open("tuesday"), with_code=False))
    assert "it takes two runs" in project.refusal(command="compare", run_id="monday")

    trials = open_tab(page, project.open("tuesday"))
    page.get_by_role("button", name="champion").click()
    trials.get_by_label("Filter").fill('contender="the champion"')
    expect(trials.get_by_role("status")).to_have_text("1 to 3 of 3, filtered from 6")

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
        'DB_PASSWORD   = b"{}"', 'password: str | None = """{}"""', 'password = (\n  "{}")', 'password <- "{}"',
        'add_argument("--password", type=str, default="{}")', 'os.getenv("DB_PASSWORD") or "{}"', "password: a {} b",
        "huggingface-cli login hf_{}abcdefghij", "-----BEGIN RSA PRIVATE KEY-----\nProc-Type: 4\n{}\n-----END",
        'download("bert", "hf_{}abcdefghij", revision="main")', 'fetch("{}a1B2c3D4e5F6g7H8", commit=HEAD)',
        'client = Client("{}a1B2c3D4e5F6g7H8")', "-----BEGIN PRIVATE KEY-----\n{}\n-----END PRIVATE KEY-----",
    ],
)  # fmt: skip
def test_a_secret_in_code_is_found(line):
    assert any("s3cr3tw0rd" in found for found in secrets_in_code(line.format("s3cr3tw0rd")))


@pytest.mark.parametrize("line", ['hmac.new(b"{}", body, hashlib.sha256)', 'connect("me", "{}", autocommit=True)'])
def test_a_hexadecimal_secret_is_found_on_a_line_that_speaks_of_checksums(line):
    assert "3f786850e387550fdab836ed7e6dc881" in secrets_in_code(line.format("3f786850e387550fdab836ed7e6dc881"))


def test_ordinary_code_has_no_secret():
    code = """
        token = tokens
        sorted(rows, key=len)
        load("AutoModelForSequenceClassification", "resnet50v2pretrained", "bert-base-uncased")
        revision = "3f786850e387550fdab836ed7e6dc881de23001b"
        connect(password = os.environ["PW"], host="example")
        tokenizer = load("gpt2", pad_token="<pad>")
    """
    assert not list(secrets_in_code(code, is_python=True))


def test_only_what_has_changed_is_listed_and_a_rewritten_list_gets_no_diff(project):
    def plan(run_id, items, lr, objective):
        project.add(".env", f"LR={lr}\nPASSWORD=hunter2hunter2\n")
        project.add("labels.txt", "\n".join(str(line * lr % 199) for line in range(9000)))
        (data := project.notes_folder / "rows.csv").write_text("1" * lr)
        return project.write(
            forEach={"s": items}, inputs={"data": str(data)}, objective=objective, tuner={"name": "Random"}
        ).plan(run_id)

    first = {"metric": "a", "mode": "maximize"}
    found = compare_runs(
        plan("a", [1, 2], 1, first), plan("b", [0, 1, 2], 2, [first, {"metric": "b", "mode": "minimize"}])
    )
    assert {one["key"] for one in found["inputs"] if not one["key"].startswith("NNI_")} == {
        "file .env, without its secrets",
        "item 0",
        f"file {project.notes_folder}/rows.csv",
    }
    assert {one["key"].rpartition(".")[0] for one in found["config"]} == {"objective.1"}
    assert [(file["name"], file["diff"]) for file in found["code"]["files"] if file["name"] != "config.yml"] == [
        ("labels.txt", None)
    ]
