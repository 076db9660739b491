"""`nni-airflow init`, on code as users have it."""

import runpy
import textwrap

import pytest
import yaml

from nni_airflow.cli.main import main

FUNCTION = """
    def fit(data, lr=1e-3, depth=4, *, dropout=0.3, bias=True, n_epochs=10, seed=1, name="m"):
        assert (data, n_epochs, seed, type(depth)) == ("a b.csv", 10, 1, int)
        return {"loss": lr + depth + dropout + bias}
"""
OBJECTIVE = """
    def objective(trial):
        return trial.suggest_float("x", -1, 1) ** 2
"""
SCRIPT = """
    import argparse
    parser = argparse.ArgumentParser()
    parser.add_argument("-l", "--learning-rate", type=float, default=1)
    parser.add_argument("--batch_size", type=int, default=32)
    parser.add_argument("--optimizer", choices=("sgd", "adam"), default="sgd")
    parser.add_argument("--dry-run", action="store_true", default=False)
    parser.add_argument("--data", required=True)
    args = parser.parse_args()
    print(f"train_loss=9, val/loss=8, loss: {args.learning_rate:e}.")
"""


def init(project, source, target, *flags):
    (project.folder / target.partition(":")[0]).write_text(textwrap.dedent(source), "utf-8-sig", newline="\r\n")
    return main(["init", str(project.folder / target), "--mode", "minimize", *flags])


@pytest.mark.parametrize(
    ("source", "target", "flags", "names"),
    [
        (
            FUNCTION,
            "model.py:fit",
            ["--metric", "loss", "--set", "data=a b.csv"],
            {"data", "lr", "depth", "dropout", "bias"},
        ),
        (OBJECTIVE, "study.py:objective", [], {"x"}),
        (
            SCRIPT,
            "my trainé.py",
            ["--metric", "loss", "--set", "data=3"],
            {"data", "learning-rate", "batch_size", "optimizer"},
        ),
    ],
    ids=["function", "objective", "script"],
)
def test_it_writes_a_sweep_that_runs_and_its_dag(project, capsys, source, target, flags, names):
    assert init(project, source, target, *flags) == 0
    (project.file,) = project.folder.glob("tune_*.yml")
    project.name = yaml.safe_load(project.file.read_text())["experimentName"]
    assert "nni-airflow run" in capsys.readouterr().out
    project.file.write_text(project.file.read_text().replace("maxTrialNumber: 20", "maxTrialNumber: 3"))
    summary = project.run()
    assert (summary["trials"]["SUCCEEDED"], set(summary["best"]["parameters"])) == (3, names)
    assert runpy.run_path(str(project.file.with_suffix(".py")))["dag"].dag_id == project.name
    assert init(project, source, target, *flags) == 2
    assert "maxTrialNumber: 3" in project.file.read_text()


@pytest.mark.parametrize(
    ("source", "target", "words"),
    [
        (FUNCTION, "a.py:fit", "add --set data=VALUE"),
        (FUNCTION.replace("data,", "", 1), "a.py:fit", "returns a dict with loss. Name the key"),
        (FUNCTION, "a.py:fitt", "defines no function 'fitt'"),
        (FUNCTION, "a.py", "a.py:FUNCTION"),
        (SCRIPT.replace("required=True", "default='a'"), "a.py", "as in --metric accuracy"),
        ("import nni; nni.get_next_parameter()", "a.py", "written for NNI"),
        ("def (", "a.py", "is not Python"),
    ],
    ids=range(7),
)
def test_what_it_cannot_use_is_named_and_nothing_is_written(project, capsys, source, target, words):
    assert init(project, source, target) == 2
    assert words in capsys.readouterr().err
    assert [path.name for path in project.folder.iterdir()] == ["a.py"]


def test_two_projects_with_one_scripts_name_get_two_names_and_are_told_what_is_not_tuned(tmp_path, capsys):
    for folder in (tmp_path / "churn", tmp_path / "fraud"):
        folder.mkdir()
        (folder / "train.py").write_text("def fit(lr=0.1, decay=0.0, epochs=3): ...")
        assert main(["init", f"{folder}/train.py:fit", "--mode", "minimize"]) == 0
        printed = capsys.readouterr().out
        assert f"trigger the DAG {folder.name}_tune_train_fit." in printed
        assert "not tuned unless you add them: decay, epochs." in printed
