from typing import TYPE_CHECKING, Any, cast

from airflow.sdk import Context

from nni_airflow.compat import AirflowSkipException
from nni_airflow.errors import SweepError
from nni_airflow.operators.links import TrialLink
from nni_airflow.sensors.base import RunSensor

if TYPE_CHECKING:
    from nni_airflow.engine.dispatch.watches import TrialWatch
    from nni_airflow.engine.stored.format import Json
    from nni_airflow.engine.stored.run import Run
    from nni_airflow.engine.stored.trial import Trial

_LOG_BYTES = 256 * 2**10
_LABEL_AFTER = 30.0  # a label costs a turn on a worker, so a shorter trial gets it when it ends


class BeginSensor(RunSensor):
    """Gives the numbers of the trials that become tasks."""

    watch = "numbers"

    def __init__(self, *, stage: str, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.stage = stage

    def arguments(self) -> dict[str, Any]:
        return {"stage": self.stage}

    def look(self, run: "Run", context: Context) -> "Json | None":
        from nni_airflow.engine.dispatch.watches import NumbersWatch

        outcome = NumbersWatch(run, self.stage).poll()
        if not outcome:
            self.log.info(
                "Trials become tasks once the stage's budget is known. If that is above airflow.trialTasks, only the "
                "best and some that failed do, when it ends. Until then, the log of dispatch shows each trial."
            )
        return outcome

    def conclude(self, run: "Run", context: Context, outcome: "Json") -> Any:
        return outcome["numbers"]


class TrialSensor(RunSensor):
    """Shows one trial as a task: labelled with its parameters, with its log, and with its result as XCom."""

    watch = "trial"
    operator_extra_links = (TrialLink(),)

    def __init__(self, *, stage: str, number: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.stage = stage
        self.number = number
        self._has_parameters = False

    def arguments(self) -> dict[str, Any]:
        running_for = None if self._has_parameters else _LABEL_AFTER
        return {"stage": self.stage, "number": self.number, "running_for": running_for}

    def grid_label(self, ti: Any) -> str:
        """Airflow calls this, through `map_index_template`, before each turn on a worker and after the last."""
        from nni_airflow.engine.reading.wording import label

        try:
            trial = self._read(self.open_run(cast("Context", {"ti": ti}))).trial
        except (SweepError, OSError):  # the task itself reports that
            trial = None
        self._has_parameters = trial is not None
        return label(self.number, trial)

    def look(self, run: "Run", context: Context) -> "Json | None":
        from nni_airflow.engine.dispatch.watches import TrialWatch

        outcome = TrialWatch(run, self.stage, self.number).poll()
        if not outcome:
            self.log.info(
                "Waiting for trial %d to end. Its log will appear here then; the Sweep tab has it live.", self.number
            )
        return outcome

    def conclude(self, run: "Run", context: Context, outcome: "Json") -> dict[str, Any]:
        from nni_airflow.engine.reading.abridging import abridged
        from nni_airflow.engine.reading.results import describe_trial
        from nni_airflow.engine.reading.wording import headline, in_one_line

        if not outcome["ended"]:
            self._has_parameters = True
            self.wait(run)
        watch = self._read(run)
        if not (trial := watch.trial):
            raise AirflowSkipException(f"The sweep ended without needing trial {self.number}.")
        self._show_log(run, trial)
        description = abridged(describe_trial(trial, watch.state, run))
        if trial.state in ("SUCCEEDED", "EARLY_STOPPED"):
            self.log.info("%s", headline(trial))
            return description
        context["ti"].xcom_push("return_value", description)
        if trial.state == "FAILED":
            raise SweepError(in_one_line(headline(trial)))
        raise AirflowSkipException(f"The sweep ended before trial {self.number} did.")

    def _read(self, run: "Run") -> "TrialWatch":
        from nni_airflow.engine.dispatch.watches import TrialWatch

        watch = TrialWatch(run, self.stage, self.number)
        watch.journal.refresh()
        return watch

    def _show_log(self, run: "Run", trial: "Trial") -> None:
        from nni_airflow.engine.reading.logs import log_path, read_tail

        if trial.attempt:
            self.log.info("The log of trial %d is %s. It ends:", self.number, run.storage.address(log_path(run, trial)))
            for line in read_tail(run, trial, _LOG_BYTES).rstrip("\n").split("\n"):
                self.log.info("%s", line)
