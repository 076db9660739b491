"""Jobs that print and report as Lightning 2.6, Keras 3.16, XGBoost 3.2 and Transformers 5.27 do, and who must win."""

import pytest

from tests.support.project import choice

pytestmark = pytest.mark.slow

DIVERGED = "is not a finite number"

LIGHTNING_BAR = r"""
    def shown(number):
        text = f"{number:.3g}"
        return text if "e" in text else (text if "." in text else text + ".").ljust(5, "0")

    metrics = ""
    for epoch, loss in enumerate(map(float, parameters["losses"].split())):
        bar = f"\rEpoch {epoch}: 100%|██████████| 2/2 [00:00<00:00, 208.99it/s, v_num=0, train_loss=0.001"
        print(f"{bar}{metrics}]\n\rValidation: |          | 0/? [00:00<?, ?it/s]\x1b[A", end="")
        metrics = f", val_loss={shown(loss)}"
        print(f"{bar}{metrics}]", end="", flush=True)
    print("`Trainer.fit` stopped: `max_epochs=2` reached.", file=sys.stderr)
"""

XGBOOST = r"""
    def train(max_depth, **_):
        if not isinstance(max_depth, int):
            sys.exit(f"XGBoostError: Invalid Parameter format for max_depth expect int but value='{max_depth}'")
        scores = []
        while len(scores) < 4 or min(scores) in scores[-3:]:
            scores.append(0.1 + abs(max_depth - 4) / 100 + abs(len(scores) - max_depth) / 1000)
            print(f"[{len(scores) - 1}]\ttrain-rmse:{1 / max_depth / len(scores):.5f}\tvalid-rmse:{scores[-1]:.5f}")
        return min(scores)
"""

TRAINER = """
    def logs():
        for step in range(2, 14, 2):
            loss = parameters["floor"] + 1 / step if parameters["floor"] or step < 8 else float("nan")
            yield step, {"loss": 1 - parameters["floor"], "learning_rate": 5e-05, "epoch": step}
            if step % 4 == 0:
                yield step, {"eval_loss": loss, "eval_runtime": 0.0023, "epoch": step}
        yield step, {"train_runtime": 0.05, "train_loss": 1 - parameters["floor"], "epoch": step}
"""


def run(project, script, space, objective, code=0, **keys):
    grid = {"tuner": {"name": "GridSearch"}, "maxTrialNumber": None}
    project.write(script, searchSpace=space, objective={"mode": "minimize", **objective}, **grid, **keys)
    return project.run(code=code).get("best")


def values(project):
    return [trial["value"] for trial in project.trials()]


def test_lightnings_progress_bar_through_tee(project):
    space = {"losses": ["0.9 0.785", "0.5 0.00218", "0.001 nan", "0.001 inf"]}
    command = 'python trial.py 2>&1 | tee "$NNI_OUTPUT_DIR/train.log"'
    best = run(project, LIGHTNING_BAR, space, {"pattern": r"val_loss=([\d.e+-]+)"}, trialCommand=command)
    assert best["parameters"] == {"losses": "0.5 0.00218"}
    assert values(project) == [0.785, 0.00218, None, None]
    assert all(DIVERGED in trial["reason"] for trial in project.trials()[2:])


def test_a_lightning_callback_on_two_ranks(project):
    script = """
        rank = int(os.environ.get("LOCAL_RANK", 0))
        if not rank:  # the script starts its other ranks itself, and here they report first
            os.environ.update(LOCAL_RANK="0", NODE_RANK="0", WORLD_SIZE="2")
            subprocess.run([sys.executable, *sys.argv], env={**os.environ, "LOCAL_RANK": "1"}, check=True)
        loss = parameters["lr"] if rank else 1 - parameters["lr"]
        nni.report_intermediate_result({"default": loss, "step": 1})
        nni.report_final_result(loss)
    """
    assert run(project, script, {"lr": [0.25, 0.75]}, {})["parameters"] == {"lr": 0.75}
    assert values(project) == [0.75, 0.25]


def test_lightning_exits_with_0_when_its_time_is_up(project):
    script = r"""
        def leave(*_):
            print("[rank: 0] Received SIGTERM: 15")
            sys.exit()

        signal.signal(signal.SIGTERM, leave)
        nni.report_intermediate_result({"default": 1 / parameters["epochs"], "step": 1})
        if parameters["epochs"] > 2:
            wait_for("never")
        nni.report_final_result(1 / parameters["epochs"])
    """
    best = run(project, script, {"epochs": [2, 1000]}, {}, maxTrialDuration=3, trialConcurrency=2)
    assert best["parameters"] == {"epochs": 2}
    assert project.states() == ["SUCCEEDED", "EARLY_STOPPED"]


def test_keras_with_a_progress_bar(project):
    script = r"""
        for epoch, loss in enumerate(map(float, parameters["losses"].split()), 1):
            bar = "\x1b[1m{}/2\x1b[0m \x1b[32m━━━━━━━━━━\x1b[0m\x1b[37m\x1b[0m \x1b[1m0s\x1b[0m 9ms/step - loss: 0.0100"
            shown = f"{loss:.4f}" if loss > 1e-3 else f"{loss:.4e}"
            print(f"Epoch {epoch}/2\n\r{bar.format(1)}" + "\b" * 60 + f"\r{bar.format(2)} - val_loss: {shown}")
    """
    space = {"losses": ["0.2 0.123", "0.2 0.00017474", "0.0001 0.25", "0.0001 inf"]}
    best = run(project, script, space, {"pattern": r"val_loss: (\S+)"}, trialReuse="imports")
    assert best["parameters"] == {"losses": "0.2 0.00017474"}
    assert values(project) == [0.123, 0.00017474, 0.25, None]


def test_keras_with_a_line_for_each_epoch(project):
    script = """
        for epoch, loss in enumerate(map(float, parameters["losses"].split()), 1):
            print(f"Epoch {epoch}/2")
            print(f"Epoch {epoch}: val_loss improved from None to {1 - loss:.5f}, saving model to model.keras")
            print(f"2/2 - 0s - 16ms/step - loss: {loss:.4f} - mae: 0.5000 - val_loss: {1 - loss:.4f}")
    """
    space = {"losses": ["0.9 0.75", "0.9 0.25", "0.1 nan"]}
    best = run(project, script, space, {"pattern": r"\bloss: ([\d.]+)"}, trialReuse="process")
    assert best["parameters"] == {"losses": "0.9 0.25"}
    assert values(project) == [0.75, 0.25, None]


def test_xgboosts_log_with_early_stopping(project):
    script, objective = XGBOOST + "    train(**parameters)", {"pattern": r"\[(?P<step>\d+)\].*valid-rmse:(\S+)"}
    assert not run(project, script, {"max_depth": {"_type": "quniform", "_value": [2, 4, 2]}}, objective, code=1)
    assert all("Use qrandint" in trial["reason"] for trial in project.trials())
    project.write(
        script,
        searchSpace={"max_depth": {"_type": "qrandint", "_value": [2, 7, 2]}},
        objective={"mode": "minimize", **objective},
        tuner={"name": "GridSearch"},
    )
    best = project.run("--resume")["best"]
    assert (best["parameters"], best["value"]) == ({"max_depth": 4}, 0.103)


def test_xgboost_in_a_pipeline_with_a_nested_space(project):
    script = """
    score = train(**parameters["booster"]) + (parameters["booster"]["_name"] == "dart") / 100
    with open(os.path.join(os.environ["NNI_OUTPUT_DIR"], "model.json"), "w") as file:
        json.dump({"test": 0.3 - score}, file)
    nni.report_final_result(score)
    """
    evaluation = r"""
        import json, sys
        with open(sys.argv[1] + "/model.json") as file:
            print(f"[0]\ttest-rmse:{json.load(file)['test']:.17f}")
    """
    project.add("evaluate.py", evaluation)
    boosters = choice({"_name": "gbtree", "max_depth": choice(2, 4)}, {"_name": "dart", "max_depth": 4})
    stages = {
        "fit": {"searchSpace": {"booster": boosters}, "reduce": 2},
        "test": {
            "trialCommand": "python evaluate.py <% $stages.fit.output %>",
            "objective": {"pattern": r"test-rmse:(\S+)"},
        },
    }
    best = run(project, XGBOOST + script, None, {}, stages=stages, trialReuse="process")
    assert values(project)[:3] == pytest.approx([0.12, 0.1, 0.11])
    assert (best["upstream"], best["value"]) == ({"fit": 2}, pytest.approx(0.19))


def test_the_trainers_printed_logs(project):
    script = r"""
    for step, entries in logs():
        print(f"\r {step}/12 [00:00<00:00, 247.09it/s]\r", end="", file=sys.stderr, flush=True)
        print({name: f"{value:.4g}" for name, value in entries.items()}, flush=True)
    """
    objective = {"pattern": r"'eval_loss': (\S+)"}
    best = run(project, TRAINER + script, {"floor": [0.5, 0.25, 0]}, objective, trialReuse="imports")
    assert best["parameters"] == {"floor": 0.25}
    assert values(project) == [0.5833, 0.3333, None]
    assert DIVERGED in project.trials()[2]["reason"]


def test_a_trainer_callback_that_reports_every_log_to_an_assessor(project):
    script = """
    for step, entries in logs():
        nni.report_intermediate_result({**entries, "step": step})
    if parameters["floor"] == 0.9:
        wait_for("never")
    """
    objective = {"metric": "eval_loss", "scoreLastIntermediate": True}
    best = run(project, TRAINER + script, {"floor": [0.5, 0.9, 0.25]}, objective, assessor={"name": "Medianstop"})
    assert (best["parameters"], best["value"]) == ({"floor": 0.25}, 0.25 + 1 / 12)
    assert project.states() == ["SUCCEEDED", "EARLY_STOPPED", "SUCCEEDED"]


def test_a_loop_that_pads_its_numbers(project):
    script = """
        for epoch, loss in enumerate(map(float, parameters["losses"].split()), 1):
            print(f"| end of epoch {epoch:3d} | valid loss {loss:5.2f} | lr 0.10")
    """
    space = {"losses": ["30 20", "11 nan", "12 9.5"]}
    assert run(project, script, space, {"pattern": r"valid loss (\S+)"})["parameters"] == {"losses": "12 9.5"}
    assert values(project) == [20, None, 9.5]
