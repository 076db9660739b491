import codecs
import json

import pytest

from nni_airflow.config.masking import masked
from nni_airflow.errors import InputError

BASE = """\
trialCommand: python train.py
searchSpace:
  lr: {_type: choice, _value: [1e-5, 5e-4]}
tuner: {name: TPE, classArgs: {optimize_mode: maximize}}
"""


@pytest.mark.parametrize(
    "variant",
    [
        codecs.BOM_UTF8 + BASE.encode(),
        BASE.replace("\n", "\r\n"),
        BASE.encode("utf-16"),
        "# 学习率, café\n" + BASE,
        BASE.replace("trialCommand", "TRIAL_COMMAND").replace("classArgs", "class_args"),
        BASE.replace("TPE", "tpe"),
        BASE.replace("1e-5", "0.00001"),
        BASE + "maxTrialNumber: null\nassessor:\n",
        BASE + "trainingService: {Platform: Local}",
        BASE.replace("tuner:", "advisor:"),
    ],
)
def test_a_file_reads_the_same_however_it_was_saved(load, variant):
    assert masked(load(variant).sweep) == masked(load(BASE).sweep)


def test_exponents_are_numbers_in_yaml_and_json(load, tmp_path):
    assert load(BASE).sweep.search_space["lr"]["_value"] == [1e-5, 5e-4]
    (tmp_path / "space.json").write_bytes(codecs.BOM_UTF8 + b'{\n\t"lr":{"_type":"uniform","_value":[1e-6,1e-3]}}')
    assert load(BASE + "searchSpaceFile: space.json").sweep.search_space["lr"]["_value"] == [1e-6, 1e-3]


def test_quoted_exponents_and_dates_stay_text(load):
    assert load(BASE + "inputs: {a: '1e-5', day: 2026-01-31}").sweep.inputs == {"a": "1e-5", "day": "2026-01-31"}


@pytest.mark.parametrize(("written", "seconds"), [("90", 90), ("1.5h", 5400), ("2D", 172800), ("0.01m", 1)])
def test_durations(load, written, seconds):
    assert load(f"{BASE}maxTrialDuration: {written}").sweep.max_trial_duration == seconds


@pytest.mark.parametrize(("written", "indices"), [("2", [2]), ("[0, 3]", [0, 3]), ("'1, 2'", [1, 2])])
def test_gpu_indices(load, written, indices):
    sweep = load(f"{BASE}trainingService: {{platform: local, gpuIndices: {written}}}").sweep
    assert sweep.services[0].gpu_indices == indices


@pytest.mark.parametrize(
    ("addition", "expected"),
    [
        ("maxTrials: 2", ["Did you mean 'maxTrialNumber'?"]),
        ("trialConcurency: 2", ["'trialConcurency'", "Did you mean 'trialConcurrency'?"]),
        ("trainingService: {platform: local, useActivGpu: true}", ["trainingService", "'useActiveGpu'?"]),
        ("trainingService: [{platform: local}, {platform: remot}]", ["trainingService[1]", "'remote'?"]),
        ("trainingService: local", ["trainingService", "{platform: local}"]),
        ("trial_command: other", ["'trialCommand' and 'trial_command' are the same key"]),
        ("trialConcurrency: 0", ["trialConcurrency: 0 should be greater than or equal to 1"]),
        ("trialConcurrency: yes", ["trialConcurrency", "not a number"]),
        ("maxTrialDuration: 1h30m", ["maxTrialDuration", "'1h30m'", "90s or 1.5h"]),
        ("trialGpuNumber: 1\ntrialGpuMemory: 8 gigs", ["trialGpuMemory", "'8 gigs'", "8gb"]),
        ("trialCodeDirectory: nowhere", ["trialCodeDirectory", "nowhere is not a folder"]),
        ("searchSpaceFile: gone.json", ["searchSpaceFile", "gone.json", "No such file"]),
        ("assessor: {name: Medianstp}", ["assessor", "'Medianstop'?"]),
        ("assessor: {name: Curvefitting}", ["assessor: classArgs.epoch_num: is missing"]),
        ("assessor: {name: ASHA, classArgs: {optimise_mode: maximize}}", ["'optimize_mode'?"]),
        ("assessor: {name: ASHA, className: a.B}", ["either name, or className"]),
        ("advisor: {name: BOHB}", ["tuner and advisor"]),
        ("objective: {mode: minimize}", ["objective.mode is minimize", "optimize_mode is maximize"]),
        ("objective: {pattern: '('}", ["objective[0].pattern", "not a regular expression"]),
        ("inputs: {lr: 3}", ["inputs.lr", "also a parameter"]),
        ("inputs: {a: [{_type: uniform, _value: [0, 1]}]}", ["inputs.a", "not be sampled", "searchSpace"]),
        (
            "assessor: {name: Curvefitting, classArgs: {epoch_num: 9, threshold: 1.1}}",
            ["1.1", "within 10% of the best"],
        ),
        ("inputs: {a: .nan}", ["inputs.a: holds a value that JSON cannot carry"]),
        ("debug: !!bool maybe", ["'maybe'", "tag"]),
        ("env: {A: <% $parameters.lr %>}", ["env.A", "Put it in trialCommand"]),
        ("env: {A: <% $connections.db %>}", ["$connections.ID.FIELD"]),
        ("setupCommand: echo <% $variables.key %>", ["setupCommand", "Put it in env"]),
        ("trainingService: {platform: local, trialCommand: t <% $parameters.lrr %>}", ["Did you mean 'lr'?"]),
        ("trainingService: {platform: local, trialCommand: t <% $parameters.lr}", ["is not closed"]),
        ("trainingService: {platform: local, maxTrialNumberPerGpu: 2}", ["maxTrialNumberPerGpu 2", "trialGpuNumber"]),
        ("trainingService: {platform: local, gpuIndices: [1, 1]}", ["names a GPU twice"]),
        ("experimentType: nas", ["architecture search", "nested choices"]),
        ("airflow:\n\tpool: x", ["line 6", "spaces, not tabs"]),
        ("a: !!python/object/apply:os.system [id]", ["line 5"]),
    ],
)
def test_a_mistake_is_named_with_its_file_and_its_fix(load, addition, expected):
    with pytest.raises(InputError) as caught:
        load(BASE + addition)
    for part in ["config.yml", *expected]:
        assert part in str(caught.value)


ALIAS_BOMB = "a0: &a0 [x]\n" + "".join(f"a{n}: &a{n} [{f'*a{n - 1}, ' * 9}]\n" for n in range(1, 30))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("", "is empty"),
        ("a:\u00a01\nb: 2", "no-break space"),
        ("- a", "a sweep file is a mapping"),
        (b"a: caf\xe9", "Save the file as UTF-8"),
        ("#" * 5 * 2**20, "limit of 4 MB"),
        ("[" * 100_000, "limit of 64 levels"),
        ("a: " + "[" * 100_000, "limit of 64 levels"),
        ("[" * 100 + "]" * 100, "limit of 64 levels"),
        (ALIAS_BOMB, "aliases"),
        (json.dumps({"inputs": {"a": [0] * 900_000}}), "limit of 500,000 values"),
        ("a: &a [*a]", "JSON cannot carry"),
    ],
    ids=lambda value: repr(value)[:20],
)
def test_what_is_no_sweep_file_is_refused(load, text, expected):
    with pytest.raises(InputError, match=expected):
        load(text)


def test_anchors_and_merges_work(load):
    text = BASE + "inputs:\n  a: &shared {k: 1}\n  b: {<<: *shared, j: 2}"
    assert load(text).sweep.inputs["b"] == {"k": 1, "j": 2}


def test_what_is_ignored_gets_one_note(load):
    text = "nniManagerIp: 127.0.0.1\ntrainingService: {platform: local, nniManagerIp: 127.0.0.1}\nmaxTrialNumber: 1\n"
    tpe = BASE.replace("optimize_mode: maximize", "optimize_mode: maximize, tpe_args: {gamma: 0.2}")
    notes = load(tpe + text + "maxTrialNumber: 2").notes
    assert [sum(word in note for note in notes) for word in ("nniManagerIp", "gamma", "given twice")] == [1, 1, 1]


def test_secrets_are_masked_in_output_and_in_errors(load):
    remote = "trainingService: {platform: remote, machineList: [{host: h, user: u, password: %s}]}\n"
    document = json.dumps(masked(load(BASE + remote % 987654 + "env: {HF_TOKEN: hunter2, SEED: 7}").sweep))
    assert "987654" not in document
    assert "hunter2" not in document
    assert '"SEED": "7"' in document
    with pytest.raises(InputError, match="password") as caught:
        load(BASE + remote % "[hunter2]")
    assert "hunter2" not in str(caught.value)


def test_the_dag_id_is_the_first_name_given(load, tmp_path):
    assert load(BASE).dag_id == f"{tmp_path.name}_config"
    assert load(BASE + "experimentName: My model/v2").dag_id == "My_model_v2"
    assert load(BASE + "experimentName: x\nairflow: {dagId: y}").dag_id == "y"


NESTED = """\
objective: {mode: maximize}
searchSpace:
  net: [{head: {width: [1]}}, {head: {depth: {_type: randint, _value: [1, 3]}}}]
  opt: {lr: [1, 2]}
trialCommand: t <% $parameters.PATH %>
"""


@pytest.mark.parametrize("path", ["net.head.width", "net.head.width.0", "net.head.depth", "opt.lr", "opt"])
def test_a_reference_may_name_a_parameter_of_any_branch(load, path):
    assert path in load(NESTED.replace("PATH", path)).sweep.trial_command


@pytest.mark.parametrize(
    ("path", "meant"), [("net.head.dept", "net.head.depth"), ("opt.lrr", "opt.lr"), ("lr", "opt.lr")]
)
def test_a_reference_to_no_parameter_is_refused_with_the_nearest(load, path, meant):
    with pytest.raises(InputError, match=f"neither the search space nor inputs.*{meant}"):
        load(NESTED.replace("PATH", path))


def test_batch_refuses_a_set_that_would_have_to_be_sampled(load):
    text = "trialCommand: t\ntuner: {name: Batch}\nsearchSpace: {sets: [{lr: {_type: uniform, _value: [0, 1]}}]}"
    with pytest.raises(InputError, match="whole parameter sets"):
        load(text)
