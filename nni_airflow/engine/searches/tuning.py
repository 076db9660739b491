"""Keeps a search's tuner in step with the journal."""

import functools
import zlib
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any

from nni_airflow.algorithms.base import Outcome, Suggestion, Tuner
from nni_airflow.algorithms.catalogue import make_tuner
from nni_airflow.algorithms.points import point_of
from nni_airflow.algorithms.variants import VARIANT_KEY, EachVariant, VariantChoice
from nni_airflow.algorithms.warm import PastRun, WarmTuner, warmed
from nni_airflow.config.declared import Distribution, distribution_of
from nni_airflow.config.pipeline import CHAMPION
from nni_airflow.config.space import Space, identity, parse_space
from nni_airflow.engine.reading.ranking import as_loss, as_losses, bearing_on, curve, score
from nni_airflow.engine.reading.remembering import describe_search
from nni_airflow.engine.searches.context import SearchContext
from nni_airflow.engine.stored import records as r
from nni_airflow.engine.stored.amending import amended_stage
from nni_airflow.engine.stored.repeats import combined
from nni_airflow.engine.stored.state import SearchState
from nni_airflow.engine.stored.trial import Trial, item_of
from nni_airflow.errors import InputError


class Tuning:
    """To the tuner, the repeats of a parameter set are one trial.

    What is recorded between `Suggesting` and its suggestion reaches the tuner only after that suggestion. So the tuner
    gets the same calls in the same order from every dispatcher, however long it takes.
    """

    def __init__(self, context: SearchContext, key: str) -> None:
        run, stage = context.run.for_item(item_of(key)), context.run.searches[key]
        self._run, self._key, self._stage, self._state = run, key, stage, context.state
        self._context = context
        self._sweep = stage.sweep
        self._objectives = stage.sweep.objective
        block = stage.sweep.algorithm
        self.guard = context.guard_for("The tuner", block, may_be_slow=not block.ignores_results)
        self._space: Space | None = None
        self._tuner: Tuner | None = None
        self._results: dict[int, dict[int, r.Finished]] = defaultdict(dict)
        """By parameter set, and then by trial."""
        self._told: set[int] = set()
        self._asked = 0
        self._imported: list[list[Any]] = []
        self._postponed: list[Callable[[], None]] | None = None

    def ask(self, wait: float) -> bool:
        """Asks for the next parameter set, unless it has already. Returns whether that came within `wait` seconds."""
        if not self.guard.has_begun:
            index = self._set_of(len(self._progress.trials))
            self.guard.begin(lambda: self._tuner.ask(index) if self._tuner else None)
        return self.guard.is_done(within=wait)

    def take_suggestion(self) -> Suggestion | None:
        """What `ask` has led to. None if the tuner has nothing for now."""
        suggestion: Suggestion | None = self.guard.take()
        if suggestion and "parameters" in (variant := self._progress.variants[suggestion.variant]):
            return replace(suggestion, parameters=variant["parameters"])
        return suggestion

    def answer(self, trial: Trial, name: str, distribution: Distribution) -> list[Any]:
        """The tuner's value for what a trial's Optuna objective asks, in a list. That is empty if it has no say."""
        tuner, index = self._tuner, self._set_of(trial.number)
        if not tuner or not self._is_own(trial.number) or index in self._told or not self._sweep.is_declared:
            return []
        return self.guard.call(lambda: [tuner.answer(index, name, distribution)]) or []

    def objection_to(self, search_space: Any) -> str | None:
        """Only a custom tuner itself can tell whether a space suits it."""
        sweep = self._sweep.model_copy(update={"search_space": search_space})

        def try_it() -> str | None:
            try:
                make_tuner(sweep, 0, self._context.code_of(sweep.algorithm), "")
            except (Exception, SystemExit) as error:
                return f"searchSpace: {sweep.algorithm.label} does not take it, and raised {error!r}."
            return None

        return self.guard.call(try_it)

    def take(self, record: r.Record, *, is_recalled: bool) -> None:
        """One that `is_recalled` is from an earlier dispatcher, so this tuner must also be asked what that one was."""
        step: Callable[[], None] = functools.partial(self._recall if is_recalled else self._notice, record)
        if isinstance(record, r.Suggesting):
            self._postponed = []
        elif self._postponed is None:
            step()
        elif isinstance(record, r.Suggested | r.TunerStalled):
            steps, self._postponed = [step, *self._postponed], None
            for step in steps:
                step()
        else:
            self._postponed.append(step)

    @property
    def _progress(self) -> SearchState:
        return self._state.searches[self._key]

    def _recall(self, record: r.Record) -> None:
        if isinstance(record, r.Suggested) and not self._is_own(record.number):
            self._asked = record.number + record.repeats
            self._notice(record)
        elif isinstance(record, r.Suggested):
            suggestion, index = Suggestion(record.parameters, record.memo, record.variant), self._set_of(record.number)
            self.guard.call(lambda: self._tuner.recall(index, suggestion) if self._tuner else None)
            self._asked = record.number + record.repeats
        elif isinstance(record, r.Declared):
            for name, declaration in record.parameters.items() if record.is_an_answer else ():
                self.answer(self._progress.trials[record.number], name, distribution_of(declaration))
            self._notice(record)
        elif isinstance(record, r.TunerStalled) and self._asked > self._progress.space_since:
            self.guard.call(lambda: self._tuner and self._tuner.ask(self._set_of(self._asked)))
        elif not isinstance(record, r.Amended):  # the tuner was built with the latest space
            self._notice(record)

    def _notice(self, record: r.Record) -> None:
        if isinstance(record, r.Offered) and record.variants:
            self.guard.call(lambda: self._add_variants(len(record.variants)))
        elif isinstance(record, r.Declared) and (tuner := self._tuner):
            self.guard.call(lambda: tuner.declare(self._set_of(record.number), record.parameters))
        elif isinstance(record, r.Finished):
            (results := self._results[index := self._set_of(record.number)])[record.number] = record
            if len(results) == self._stage.repeats:
                self.guard.call(lambda: self._tell(index, combined([results[number] for number in sorted(results)])))
        elif isinstance(record, r.Reopened):
            self._results[self._set_of(record.number)].pop(record.number, None)
        elif isinstance(record, r.Suggested) and self._stage.is_exhaustive and not self._is_own(record.number):
            self.guard.call(lambda: self._absorb_trial(self._progress.trials[record.number]))
        elif isinstance(record, r.Imported):
            self._imported += record.trials
            self.guard.call(lambda: self._import(record.trials))
        elif isinstance(record, r.Amended) and record.key == "search_space" and self._tuner:
            self.guard.call(self._change_space)

    def _set_of(self, number: int) -> int:
        """The number that the tuner knows that trial's parameter set by."""
        return number // self._stage.repeats

    def _tell(self, index: int, result: r.Finished) -> None:
        is_mended = index in self._told  # the tuner has heard that it failed
        self._told.add(index)
        if self._tuner and self._is_own(result.number) and not is_mended:
            self._tuner.tell(index, self._outcome(result))
        elif not self._stage.is_exhaustive and (result.values or not is_mended):
            self._absorb_trial(self._progress.trials[result.number], result)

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
        if isinstance(self._tuner, EachVariant):
            self._tuner.add_variants(count)

    def _build_tuner(self, variants: int) -> Tuner:
        self._sweep = amended_stage(self._stage, self._state, self._run.item).sweep
        with suppress(InputError):  # a custom tuner may have a space of its own kind
            self._space = parse_space(self._sweep.search_space)
        run, stage, code = self._run, self._stage, self._context.code_of(self._sweep.algorithm)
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
