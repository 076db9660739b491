"""Keeps a search's tuner and assessor in step with the journal."""

import queue
import tempfile
import threading
import traceback
import zlib
from collections import defaultdict
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from nni_airflow.algorithms.base import Assessor, Outcome, Suggestion, Tuner
from nni_airflow.algorithms.catalogue import make_assessor, make_tuner
from nni_airflow.algorithms.points import point_of
from nni_airflow.algorithms.variants import VARIANT_KEY, EachVariant, VariantChoice
from nni_airflow.algorithms.warm import PastRun, WarmTuner, warmed
from nni_airflow.config.algorithms import Algorithm
from nni_airflow.config.declared import Distribution, distribution_of
from nni_airflow.config.fields import format_duration
from nni_airflow.config.pipeline import CHAMPION
from nni_airflow.config.space import Space, identity, parse_space
from nni_airflow.engine.reading.ranking import as_loss, as_losses, bearing_on, curve, score
from nni_airflow.engine.reading.remembering import describe_search
from nni_airflow.engine.stored import records as r
from nni_airflow.engine.stored.amending import amended_stage
from nni_airflow.engine.stored.repeats import combined
from nni_airflow.engine.stored.run import Run
from nni_airflow.engine.stored.state import SearchState, State
from nni_airflow.engine.stored.trial import Trial, item_of
from nni_airflow.errors import InputError
from nni_airflow.runner.folders.workspace import unpack

T = TypeVar("T")


class NoAnswerError(Exception):
    pass


class TimedCalls:
    """Calls a user's tuner or assessor with a time limit, so that the dispatcher does not hang if that does.

    All calls run on one other thread, since an algorithm may keep things that belong to a thread.
    """

    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self._calls: queue.SimpleQueue[Callable[[], Any] | None] = queue.SimpleQueue()
        self._answers: queue.SimpleQueue[tuple[Any, BaseException | None]] = queue.SimpleQueue()
        threading.Thread(target=self._serve, daemon=True).start()

    def call(self, work: Callable[[], T]) -> T:
        """Returns or raises what `work` does. Raises NoAnswerError if it takes too long, or after `cancel`."""
        self._calls.put(work)
        try:
            answer, error = self._answers.get(timeout=self._seconds)
        except queue.Empty:
            raise NoAnswerError from None
        if error:
            raise error
        result: T = answer
        return result

    def cancel(self) -> None:
        """Called when the dispatcher is interrupted, also from a signal handler.

        The `call` that is waiting raises NoAnswerError. If none is waiting, the next one does.
        """
        self._answers.put((None, NoAnswerError()))
        self._calls.put(None)

    def _serve(self) -> None:
        while work := self._calls.get():
            try:
                self._answers.put((work(), None))
            except BaseException as error:
                self._answers.put((None, error))


class SearchContext(NamedTuple):
    """What all searches of one dispatcher share."""

    run: Run
    state: State
    record: Callable[[r.Record], None]
    checkpoints: str | None
    """A folder that every trial sees under this name, if there is one."""
    cleanup: ExitStack
    unpacked: dict[str, Path]
    """Where the code of each custom algorithm is. All searches share it, as they share its imported modules."""


class Algorithms:
    """One search's tuner and assessor. They store nothing: a new dispatcher leads them through the journal again.

    An algorithm's exception does not escape. It becomes `failure`, so that results still get recorded.

    To the tuner, the repeats of a parameter set are one trial. Each repeat has an assessor of its own, so that one fold
    or seed is never judged against another.
    """

    def __init__(self, context: SearchContext, key: str) -> None:
        self.failure: str | None = None
        run, stage = context.run.for_item(item_of(key)), context.run.searches[key]
        self._run, self._key, self._stage, self._state = run, key, stage, context.state
        self._context = context
        self._sweep = stage.sweep
        self._objectives = stage.sweep.objective
        self._space: Space | None = None
        self._tuner: Tuner | None = None
        self._assessors: list[Assessor] = []
        self._results: dict[int, dict[int, r.Finished]] = defaultdict(dict)
        """By parameter set, and then by trial."""
        self._told: set[int] = set()
        self._asked = 0
        self._imported: list[list[Any]] = []
        self._timed_calls: TimedCalls | None = None
        self._backlog: list[r.Record] | None = []
        """The records that wait for `_start`. Of hundreds of items, only those whose turn has come need a tuner."""
        context.cleanup.callback(self.give_up)
        if not run.item:
            self._start()

    def give_up(self) -> None:
        """Stops waiting for a user's algorithm, as the dispatcher ends. A signal handler may call it."""
        if self._timed_calls:
            self._timed_calls.cancel()

    def release(self) -> None:
        """Frees what it holds, once its search is over."""
        self.give_up()
        self._tuner, self._assessors, self._timed_calls, self._backlog = None, [], None, None

    def ask(self) -> Suggestion | None:
        """The next parameter set, or None if the tuner has none for now."""
        self._start()
        index = self._set_of(len(self._progress.trials))
        suggestion = self._guarded(lambda: self._tuner.ask(index) if self._tuner else None)
        if suggestion and "parameters" in (variant := self._progress.variants[suggestion.variant]):
            return replace(suggestion, parameters=variant["parameters"])
        return suggestion

    def answer(self, trial: Trial, name: str, distribution: Distribution) -> list[Any]:
        """The tuner's value for what a trial's Optuna objective asks, in a list. That is empty if it has no say."""
        self._start()
        tuner, index = self._tuner, self._set_of(trial.number)
        if not tuner or not self._is_own(trial.number) or index in self._told or not self._sweep.is_declared:
            return []
        return self._guarded(lambda: [tuner.answer(index, name, distribution)]) or []

    def should_stop(self, trial: Trial) -> bool:
        self._start()
        assessors, index = self._assessors, self._set_of(trial.number)
        return bool(self._guarded(lambda: assessors and assessors[trial.repeat].should_stop(index)))

    def objection_to(self, search_space: Any) -> str | None:
        """Only a custom tuner itself can tell whether a space suits it."""
        if not self._sweep.algorithm.is_built_in:
            self._start()
        if self._sweep.algorithm.is_built_in or not self._timed_calls:
            return None
        sweep = self._sweep.model_copy(update={"search_space": search_space})
        try:
            self._timed_calls.call(lambda: make_tuner(sweep, 0, self._unpack_code(sweep.algorithm), ""))
        except (Exception, SystemExit) as error:
            return f"searchSpace: {sweep.algorithm.label} does not take it, and raised {error!r}."
        return None

    def recall(self, record: r.Record) -> None:
        """Takes in a record of an earlier dispatcher, which includes what that one asked."""
        if self._backlog is not None:
            self._backlog.append(record)
        elif isinstance(record, r.Suggested) and not self._is_own(record.number):
            self._asked = record.number + record.repeats
            self.notice(record)
        elif isinstance(record, r.Suggested):
            suggestion, index = Suggestion(record.parameters, record.memo, record.variant), self._set_of(record.number)
            self._guarded(lambda: self._tuner.recall(index, suggestion) if self._tuner else None)
            self._asked = record.number + record.repeats
        elif isinstance(record, r.Declared):
            for name, declaration in record.parameters.items() if record.is_an_answer else ():
                self.answer(self._progress.trials[record.number], name, distribution_of(declaration))
            self.notice(record)
        elif isinstance(record, r.TunerStalled) and self._asked > self._progress.space_since:
            self._guarded(lambda: self._tuner and self._tuner.ask(self._set_of(self._asked)))
        elif not isinstance(record, r.Amended):  # the tuner was built with the latest space
            self.notice(record)

    def notice(self, record: r.Record) -> None:
        """Takes in a record of this search that this dispatcher has just made."""
        if self._backlog is not None:
            self._backlog.append(record)
        elif isinstance(record, r.Offered) and record.variants:
            self._guarded(lambda: self._add_variants(len(record.variants)))
        elif isinstance(record, r.Finished | r.Measured | r.Requeued | r.Declared):
            self._guarded(lambda: self._notice(record))
        elif isinstance(record, r.Reopened):
            self._results[self._set_of(record.number)].pop(record.number, None)
        elif isinstance(record, r.Suggested) and self._stage.is_exhaustive and not self._is_own(record.number):
            self._guarded(lambda: self._absorb_trial(self._progress.trials[record.number]))
        elif isinstance(record, r.Imported):
            self._imported += record.trials
            self._guarded(lambda: self._import(record.trials))
        elif isinstance(record, r.Amended) and record.key == "search_space" and self._tuner:
            self._guarded(self._change_space)

    @property
    def _progress(self) -> SearchState:
        return self._state.searches[self._key]

    def _start(self) -> None:
        backlog, self._backlog = self._backlog, None
        if backlog is None:
            return
        if any(block and not block.is_built_in for block in (self._sweep.tuner, self._sweep.assessor)):
            # Waiting longer is pointless: meanwhile no lease is renewed, so the runners would be gone.
            self._timed_calls = TimedCalls(self._run.sweep.orphan_timeout)
        for record in backlog:
            self.recall(record)

    def _set_of(self, number: int) -> int:
        """The number that the tuner knows that trial's parameter set by."""
        return number // self._stage.repeats

    def _notice(self, record: r.TrialRecord) -> None:
        index = self._set_of(record.number)
        if isinstance(record, r.Declared) and self._tuner:
            self._tuner.declare(index, record.parameters)
        if isinstance(record, r.Finished):
            (results := self._results[index])[record.number] = record
            if len(results) == self._stage.repeats:
                self._tell(index, combined([results[number] for number in sorted(results)]))
        if self._assessors:
            self._assess(self._assessors[record.number % self._stage.repeats], index, record)

    def _tell(self, index: int, result: r.Finished) -> None:
        is_mended = index in self._told  # the tuner has heard that it failed
        self._told.add(index)
        if self._tuner and self._is_own(result.number) and not is_mended:
            self._tuner.tell(index, self._outcome(result))
        elif not self._stage.is_exhaustive and (result.values or not is_mended):
            self._absorb_trial(self._progress.trials[result.number], result)

    def _assess(self, assessor: Assessor, index: int, record: r.TrialRecord) -> None:
        block = self._sweep.assessor
        assert block
        if isinstance(record, r.Measured):
            objective = self._objectives[0]
            # A custom assessor may judge by any of a report's keys.
            reports = bearing_on(objective, record.values) if block.is_built_in else record.values
            mode = block.mode or objective.mode
            losses = [None if value is None else as_loss(value, mode) for value in curve(reports, objective)]
            assessor.observe(index, losses, reports)
        elif isinstance(record, r.Finished):
            loss = as_loss(record.values[0], block.mode or self._objectives[0].mode) if record.values else None
            assessor.close(index, record.state == "SUCCEEDED", loss)
        elif isinstance(record, r.Requeued) and not record.keeps_curve:
            assessor.close(index, succeeded=False)

    def _is_own(self, number: int) -> bool:
        """Whether today's tuner suggested that trial."""
        return number >= self._progress.space_since and not self._progress.trials[number].added_by

    def _change_space(self) -> None:
        self._tuner = self._build_tuner(len(self._progress.variants))
        self._import(self._imported)
        # A grid must not repeat a trial that is still running, and needs no result to know that.
        progress = self._progress
        for trial in progress.trials[:: self._stage.repeats] if self._stage.is_exhaustive else progress.finished_sets:
            self._absorb_trial(trial, trial.outcome)

    def _import(self, trials: list[list[Any]]) -> None:
        for parameters, metric in trials:
            losses, unknown = (
                as_losses(score(metric, self._objectives), self._objectives),
                (0.0,) * len(self._sweep.constraints),
            )
            self._absorb(parameters, Outcome(losses, metric, excess=unknown))

    def _absorb_trial(self, trial: Trial, result: r.Finished | None = None) -> None:
        outcome = self._outcome(result) if result else Outcome(None)
        self._absorb(trial.parameters, outcome, self._progress.variants.index(trial.variant))

    def _absorb(self, parameters: Any, outcome: Outcome, variant: int = 0) -> None:
        point = point_of(self._space, parameters) if self._space else None
        if isinstance(self._tuner, VariantChoice):
            self._tuner.absorb(point, parameters, outcome, variant)
        elif self._tuner:
            self._tuner.absorb(point, parameters, outcome)

    def _outcome(self, record: r.Finished) -> Outcome:
        if record.values:
            losses, excess = as_losses(record.values, self._objectives), tuple(record.excess or ())
            if any(one > 0 for one in excess):
                return Outcome(None, excess=excess, infeasible_losses=losses)
            return Outcome(losses, record.reported, None, record.was_killed, excess=excess)
        repeats = self._progress.trials[record.number].parameter_set
        attempt = next((one for one in repeats if one.state == record.state), repeats[0]).attempt
        reports = bearing_on(self._objectives[0], attempt.intermediates) if attempt else []
        values = curve(reports[-1:], self._objectives[0])
        latest = next((as_loss(value, self._objectives[0].mode) for value in values if value is not None), None)
        return Outcome(None, latest_loss=latest, stopped_early=record.state == "EARLY_STOPPED", steps=len(reports))

    def _add_variants(self, count: int) -> None:
        if not self._tuner:
            self._tuner = self._build_tuner(count)
            self._import(self._imported)
            if block := self._sweep.assessor:
                code, mode = self._unpack_code(block), self._objectives[0].mode
                self._assessors = [make_assessor(block, code, mode) for _ in range(self._stage.repeats)]
        if isinstance(self._tuner, EachVariant):
            self._tuner.add_variants(count)

    def _build_tuner(self, variants: int) -> Tuner:
        self._sweep = amended_stage(self._stage, self._state, self._run.item).sweep
        with suppress(InputError):  # a custom tuner may have a space of its own kind
            self._space = parse_space(self._sweep.search_space)
        run, stage, code = self._run, self._stage, self._unpack_code(self._sweep.algorithm)
        seed = run.plan.seed ^ zlib.crc32(self._key.encode())
        if self._sweep.algorithm.is_built_in and self._sweep.algorithm.arguments.seed is not None:
            seed = self._sweep.algorithm.arguments.seed  # for the warm start too
        checkpoints = f"{self._context.checkpoints}/{self._progress.folder(self._key)}"

        def make(space: Any = self._sweep.search_space) -> Tuner:
            sweep = self._sweep.model_copy(update={"search_space": space})
            return make_tuner(sweep, seed, code, checkpoints, for_objective=self._sweep.is_declared)

        def make_warm(space: Any = self._sweep.search_space) -> Tuner:
            tuner, is_warm = make(space), stage.starts_warm(run.plan.is_scheduled) or self._progress.siblings
            return warmed(tuner, space, self._sweep, self._past(), seed) if is_warm else WarmTuner(tuner)

        if stage.is_exhaustive and (stage.parents or stage.name == CHAMPION):
            return EachVariant(make)
        return VariantChoice(make_warm, self._sweep.search_space, variants) if variants > 1 else make_warm()

    def _past(self) -> list[PastRun]:
        objective, runs = self._objectives[0], []
        upstreams = (self._state.upstream_of(self._key, variant) for variant in self._progress.variants)
        heritages = ({name: trial.parameters for name, trial in upstream.items()} for upstream in upstreams)
        todays = {identity(heritage): index for index, heritage in enumerate(heritages)}

        def as_choices(trial: dict[str, Any]) -> Any:
            """With today's variant whose ancestors have the same parameters as its own, if there is one."""
            variant = todays.get(identity(trial["heritage"])) if len(todays) > 1 else None
            return trial["parameters"] if variant is None else {VARIANT_KEY: variant, **trial["parameters"]}

        sources = [(entry["runId"], entry["stages"].get(self._stage.name)) for entry in self._run.read_past()]
        for key in self._progress.siblings:
            sources.append((f"the item {item_of(key)}", describe_search(self._stage, self._state.searches[key])))
        for name, stage in sources:
            if stage and stage["metric"] == objective.metric:
                trials = [(as_choices(trial), as_loss(trial["value"], objective.mode)) for trial in stage["trials"]]
                if stage["mode"] != objective.mode:  # it was ranked the other way round
                    trials.sort(key=lambda trial: trial[1])
                runs.append(PastRun(name, trials, stage.get("space")))
        return runs

    def _unpack_code(self, block: Algorithm) -> Path | None:
        if not block.code_directory:
            return None
        if (archive := self._run.plan.algorithm_code[block.code_directory]) not in self._context.unpacked:
            folder = Path(self._context.cleanup.enter_context(tempfile.TemporaryDirectory(prefix="nni-airflow-")))
            self._run.storage.download(archive, folder / "code.zip")
            unpack(folder / "code.zip", folder / "code")
            self._context.unpacked[archive] = folder / "code"
        return self._context.unpacked[archive]

    def _guarded(self, call: Callable[[], T]) -> T | None:
        if self.failure:
            return None
        try:
            return self._timed_calls.call(call) if self._timed_calls else call()
        except NoAnswerError:
            limit = format_duration(self._run.sweep.orphan_timeout)
            self.failure = f"The tuner or the assessor gave no answer within orphanTimeout, {limit}."
        except (Exception, SystemExit):
            self.failure = f"The tuner or the assessor raised an exception.\n{traceback.format_exc(-8)}".strip()
        return None
