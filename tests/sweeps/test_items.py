"""`forEach`: a search for each item."""

import itertools
import json
import signal
from pathlib import Path

import pytest

from nni_airflow import load_champion, load_items, load_study, load_trials
from nni_airflow.config.items import key_of
from nni_airflow.config.loading import load_sweep
from nni_airflow.engine.reading.abridging import abridged
from nni_airflow.errors import InputError
from tests.support.project import uniform

pytestmark = pytest.mark.slow

GRID = {"tuner": {"name": "GridSearch"}, "objective": {"mode": "maximize"}, "maxTrialNumber": None}
NEAREST = """
n, x = parameters['n'], parameters['x']
assert n >= 0 or os.path.exists(os.path.join(os.environ['NOTES'], 'mended')), 'no data'
open(os.path.join(os.environ['NNI_OUTPUT_DIR'], 'model'), 'w').write(f'{n} {x}')
nni.report_final_result(-abs(x - n))"""


def for_each(project, values, script=NEAREST, **keys):
    return project.write(script, **GRID | {"searchSpace": {"x": [1, 2, 3]}, "forEach": {"n": values}} | keys)


def bests(summary):
    return [item["best"] and item["best"]["parameters"]["x"] for item in summary["items"]]


def test_each_item_has_its_own_best_in_the_order_given_on_one_environment(project):
    summary = for_each(project, [3, 1, 2, 3], trialConcurrency=2).run()
    assert (bests(summary), summary["best"], summary["trials"]["SUCCEEDED"]) == ([3, 1, 2, 3], None, 9)
    assert load_items(abridged(summary)) == summary["items"]
    first = summary["items"][0]
    assert (first["item"], first["inputs"], first["status"]) == ("3", {"n": 3}, "SUCCEEDED")
    assert Path(first["best"]["output"], "model").read_text() == "3 3"
    assert len({trial["environment"] for trial in load_trials(summary)}) == 1
    assert ([trial["item"] for trial in load_trials(first)], load_study(first).best_params) == (["3"] * 3, {"x": 3})
    assert project.cli(command="trials").output().count("(best)") == 3
    assert "with -5 " in project.cli("--item", "1", "--best", "--set", "n=6", command="replay").output()
    assert "Name one, as in --item 3" in project.refusal("--trial", "0", command="logs")
    assert "there is no item '7'" in project.refusal("--item", "7", command="trials")


def test_any_value_reaches_its_trials_unchanged(project):
    names = ["München / Süd", "../up", "<% $resources.data %>", "$(touch pwned)", "", {"id": 1}, 1.5, "a@b"]
    project.add("data", "")
    script = "nni.report_final_result({'default': 1, 'got': [parameters['name'], parameters['n'], sys.argv[1]]})"
    keys = {
        "trialCommand": "python trial.py <% $parameters.name %> <% $resources.data %>",
        "resources": {"data": "data"},
    }
    summary = for_each(
        project, None, script, searchSpace={"x": [1]}, forEach={"name": names, "n": [1, 2]}, **keys
    ).run()
    texts = [name if isinstance(name, str) else json.dumps(name) for name in names]
    expected = [[name, n, text] for name, text in zip(names, texts, strict=True) for n in (1, 2)]
    assert [item["best"]["metrics"]["got"] for item in summary["items"]] == expected


def test_a_failed_item_spares_the_others_and_their_champions_and_can_be_mended(project):
    summary = for_each(project, [-1, 2, 3], champion={"repeats": 2, "candidates": 1}).run(code=1)
    assert [item["status"] for item in summary["items"]] == ["FAILED", "SUCCEEDED", "SUCCEEDED"]
    assert summary["reason"].startswith("1 of 3 items failed (-1), and toleratedItemFailures is 0. The item -1: Assert")
    assert [item["champion"] and item["champion"]["version"] for item in summary["items"]] == [None, 1, 1]
    project.signal("mended")
    summary = project.run("--rerun-failed")
    assert (bests(summary), [item["champion"]["version"] for item in summary["items"]]) == ([1, 2, 3], [1, 1, 1])
    name = load_sweep(project.file).name
    assert Path(load_champion(name, project.root, item=2)["output"], "model").read_text() == "2 2"
    with pytest.raises(InputError, match="has a champion for each item"):
        load_champion(name, project.root)


@pytest.mark.parametrize(("values", "code"), [([-1, 2], 0), ([-1, -2, 2], 1), ([-1], 1)])
def test_so_many_may_fail_but_never_all(project, values, code):
    summary = for_each(project, values, toleratedItemFailures=1).run(code=code)
    assert summary["warnings"][0].startswith("These items failed: -1")


def test_items_may_come_and_go_in_a_resumed_run_also_after_a_crash(project):
    script = "note('ran', parameters['n'])\nif parameters['n'] == 2: wait_for('go')" + NEAREST
    dispatcher = for_each(project, [1, 2, 3], script, trialConcurrency=1).start()
    project.await_notes("ran", 4)
    dispatcher.send_signal(signal.SIGKILL)
    dispatcher.wait(300)
    assert bests(for_each(project, [3, 1, 0], script, trialConcurrency=1).run("--resume")) == [3, 1, 1]
    assert "".join(project.notes("ran")) == "1112333000"


def test_an_item_learns_from_its_own_runs_and_a_new_one_from_the_others(project):
    keys = {"searchSpace": {"x": uniform(0, 10)}, "tuner": {"name": "TPE"}, "maxTrialNumber": 4, "trialConcurrency": 1}

    def firsts(summary):
        return [load_trials(item)[0]["parameters"]["x"] for item in summary["items"]]

    one = for_each(project, [1, 9], warmStart=True, **keys).run()
    assert firsts(one)[1] == bests(one)[0]
    two = for_each(project, [5, 9, 1], warmStart=True, **keys).run(run_id="two")
    assert firsts(two) == [bests(one)[1], bests(one)[1], bests(one)[0]]
    cold = for_each(project, [1, 9], warmStart=False, **keys).run(run_id="three")
    assert firsts(cold)[1] not in (*bests(one), bests(cold)[0])
    past = json.loads(project.cli("--item", "5", "--json", command="history", run_id=None).output())
    assert [(run["runId"], run["best"]["parameters"]["x"]) for run in past["runs"]] == [("two", bests(two)[0])]


def test_a_new_item_may_bring_a_file_and_a_change_to_that_counts_from_then_on(project):
    script = "note('ran', parameters['n']); nni.report_final_result(int(open(f\"data/{parameters['n']}.csv\").read()))"
    for values in (["north"], ["north", "south"], ["north", "south"]):
        project.add(f"data/{values[-1]}.csv", "1")
        for_each(project, values, script, searchSpace={"x": [1]}).run("--resume")
    assert project.notes("ran") == ["north", "south"]
    project.add("data/south.csv", "2")
    assert [item["best"]["value"] for item in project.run("--resume")["items"]] == [1, 2]


def test_a_champion_from_before_there_were_items_is_not_given_out_and_items_share_their_code(project):
    keys = {"champion": {"repeats": 2}, "searchSpace": {"x": [1]}}
    for_each(project, None, forEach=None, inputs={"n": 1}, **keys).run()
    items = for_each(project, [1, 2], **keys).run(run_id="two")["items"]
    with pytest.raises(InputError, match="has a champion for each item"):
        load_champion(project.name, project.root)
    (code,) = {item["champion"]["record"]["code"] for item in items}
    assert Path(code).exists()


def test_custom_tuners_of_items_that_run_at_once_share_their_module(project):
    project.add(
        "mine.py",
        """
        import pickle
        from nni.tuner import Tuner

        class Mine(Tuner):
            def update_search_space(self, space): pass
            def receive_trial_result(self, *arguments, **others): pass
            def generate_parameters(self, number, **others):
                return {"x": len(pickle.dumps(Mine)) * 0 + number}
        """,
    )
    tuner = {"className": "mine.Mine", "codeDirectory": "."}
    assert bests(for_each(project, [1, 2], tuner=tuner, maxTrialNumber=3, trialConcurrency=2).run()) == [1, 2]


def test_an_interrupted_run_publishes_nothing_although_an_item_has_failed(project):
    script = "if parameters['n'] == 2: note('there'); wait_for('go')" + NEAREST
    dispatcher = for_each(project, [-1, 1, 2], script, champion={"repeats": 2}, searchSpace={"x": [1]}).start("--json")
    project.await_notes("there")
    dispatcher.send_signal(signal.SIGINT)
    dispatcher.wait(300)
    assert (dispatcher.json()["status"], dispatcher.json()["items"][1]["champion"]) == ("CANCELED", None)


def test_each_item_goes_through_the_pipeline_and_a_stages_concurrency_holds_for_all(project):
    project.add("last.py", "import nni; p = nni.get_next_parameter(); nni.report_final_result(p['n'] * 10 + p['x'])")
    last = {"trialCommand": "python last.py", "inputs": {"x": "<% $stages.first.parameters.x %>"}}
    stages = {
        "first": {"searchSpace": {"x": [1, 2, 3]}, "reduce": 1, "trialConcurrency": 1, "repeats": 2},
        "last": last,
    }
    summary = for_each(project, [1, 2, 3], searchSpace=None, stages=stages, trialConcurrency=3).run()
    assert [item["best"]["value"] for item in summary["items"]] == [11, 22, 33]
    spans = sorted((t["started"], t["ended"]) for t in load_trials(summary) if t["stage"] == "first")
    assert all(before[1] <= after[0] for before, after in itertools.pairwise(spans))


def test_one_items_wait_for_a_retry_holds_back_no_other(project):
    script = "note('ran', parameters['n'])" + NEAREST
    dispatcher = for_each(project, [-1, 1], script, maxTrialRetries=1, trialRetryDelay="9m", trialConcurrency=1).start()
    project.await_notes("ran", 4)
    project.cli(command="stop")
    dispatcher.wait(300)
    assert project.notes("ran") == ["-1", "1", "1", "1"]


def test_steering_is_for_one_item_and_an_update_also_for_all(project):
    keys = {"searchSpace": {"x": uniform()}, "tuner": {"name": "Random"}, "maxTrialNumber": 1, "trialConcurrency": 2}
    dispatcher = for_each(project, [1, 2], "note('ran'); wait_for('go')" + NEAREST, **keys).start()
    project.await_notes("ran", 2)
    project.cli("--max-trial-number", "2", command="update")
    project.cli("--item", "2", "--add-trial", "{x: 2}", command="update")
    assert "Name one" in project.refusal("--trial", "0", command="stop")
    assert "only the whole run" in project.refusal("--item", "1", command="stop")
    project.signal("go")
    dispatcher.wait(300)
    items = load_items(project.open().address)
    assert ([item["trials"]["SUCCEEDED"] for item in items], items[1]["best"]["value"]) == ([2, 3], 0)


@pytest.mark.parametrize(
    ("written", "words"),
    [
        ("[a, b]", "gives its values no name. Write it like forEach: {customer: [a, b, c]}"),
        ("{n: a}", "n is 'a', and not a list"),
        ("{n: []}", "has no item"),
        ("{n: [a, A]}", "would share one folder"),
        ("{n: [1, '1']}", "would share one folder"),
        ("{n: [007, 010]}", "YAML reads 007 as 7"),
        ("[{n: 1}, {m: 1}]", "has other names than"),
        ("{x: [1]}", "forEach.x: is also a parameter that the tuner sets"),
        ("{n: [1]}\ninputs: {n: 2}", "inputs.n: is also in forEach"),
        ("{db: ['postgres://me:hunter2hunter2@host/db']}", "holds a secret"),
        (json.dumps({name: [*range(10)] for name in "abcdefghi"}), "has 1,000,000,000 items, above the limit of 2,000"),
    ],
)
def test_a_list_that_cannot_work_is_refused(tmp_path, written, words):
    keys = "trialCommand: python t.py\nsearchSpace: {x: [1, 2]}\nobjective: {mode: maximize}"
    (file := tmp_path / "sweep.yml").write_text(f"{keys}\nforEach: {written}")
    with pytest.raises(InputError) as refusal:
        load_sweep(file)
    assert (words in str(refusal.value), "hunter2" in str(refusal.value)) == (True, False), refusal.value


def test_keys_are_a_stored_format():
    items = [{"n": "ACME_1"}, {"b": 2, "a": "x"}, {"n": "São Paulo"}, {"n": {"id": 1}}]
    assert list(map(key_of, items)) == ["ACME_1", "x+2", "Sao-Paulo-f00fd81dae", "id-1-354aaef7a5"]
    assert key_of({"n": "Sa\u0303o Paulo"}) == key_of(items[2])
