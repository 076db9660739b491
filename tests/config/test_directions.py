"""Whether a score is to be high or low."""

import pytest

from nni_airflow.errors import InputError

PLAIN = "trialCommand: t\nsearchSpace: {x: [1, 2]}\n"
MIN, MAX = "classArgs: {optimize_mode: minimize}", "classArgs: {optimize_mode: maximize}"


@pytest.mark.parametrize(
    ("keys", "modes"),
    [
        ("tuner: {name: TPE}", ["minimize"]),
        ("tuner: {name: Anneal}", ["minimize"]),
        ("tuner: {name: Evolution}", ["maximize"]),
        ("tuner: {name: Random, classArgs: {optimize_mode: Minimize}}", ["minimize"]),
        (f"tuner: {{name: GridSearch}}\nassessor: {{name: ASHA, {MIN}}}", ["minimize"]),
        (f"tuner: {{name: TPE}}\nassessor: {{name: ASHA, {MAX}}}", ["maximize"]),
        (f"objective: {{metric: loss}}\nassessor: {{name: ASHA, {MIN}}}", ["minimize"]),
        (f"tuner: {{name: TPE, {MAX}}}\nassessor: {{name: ASHA, {MIN}}}", ["maximize"]),
        ("tuner: {name: TPE}\nobjective: {mode: maximize}", ["maximize"]),
        ("objective: {mode: minimize}", ["minimize"]),
        ("objective: {mode: minimize}\nstages: {a: {objective: {metric: loss}}}", ["minimize"]),
        (f"tuner: {{name: Random, {MAX}}}\nstages: {{a: {{tuner: {{name: TPE}}}}}}", ["maximize"]),
        (f"tuner: {{name: TPE, {MIN}}}\nstages: {{a: {{searchSpace: {{}}}}, b: {{}}}}", ["minimize"] * 2),
        (f"assessor: {{name: ASHA, {MIN}}}\nstages: {{a: {{assessor: {{name: Medianstop}}}}}}", ["minimize"]),
        ("stages: {a: {reduce: 1}, b: {objective: {mode: minimize}}, c: {}}", ["minimize"] * 3),
        ("objective: {mode: minimize}\nstages: {a: {objective: {mode: maximize}}, b: {}}", ["maximize", "minimize"]),
        (
            "objective: [{metric: auc, mode: maximize}, {metric: ms, mode: minimize}]\n"
            "stages: {a: {objective: {metric: ms}}}",
            ["minimize"],
        ),
        (
            "stages: {data: {}, a: {objective: {mode: minimize}}, b: {objective: {mode: maximize}}}",
            [None, "minimize", "maximize"],
        ),
    ],
)
def test_a_direction_that_is_stated_once_holds_everywhere(load, keys, modes):
    assert [stage.sweep.objective[0].mode for stage in load(PLAIN + keys).pipeline.values()] == modes


@pytest.mark.parametrize(
    ("keys", "field"),
    [
        ("", "config.yml: objective.mode"),
        ("tuner: {name: TPE}\nobjective: {metric: loss}", "objective.mode: is missing, and 'loss' could be"),
        ("tuner: {name: Random}\nchampion: true", "objective.mode"),
        ("objective: [{metric: auc, mode: maximize}, {metric: ms}]", r"objective\[1\].mode"),
        ("tuner: {name: TPE}\nstages: {a: {}}", "stages.a: objective.mode"),
        ("stages: {a: {objective: {mode: minimize}}, b: {objective: {mode: maximize}}, c: {}}", "stages.c: objective"),
    ],
)
def test_a_direction_is_never_guessed(load, keys, field):
    with pytest.raises(InputError, match=field):
        load(PLAIN + keys)


def test_a_pipeline_with_nothing_to_compare_needs_no_direction(load):
    assert list(load("trialCommand: t\nstages: {a: {}, b: {inputs: {v: <% $stages.a.value %>}}}").pipeline) == [
        "a",
        "b",
    ]
