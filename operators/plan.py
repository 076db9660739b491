import time
from collections.abc import Sequence
from typing import Any

from airflow.sdk import BaseOperator, Context

from nni_airflow.compat import AirflowSkipException, is_executor_pod
from nni_airflow.config.loading import SweepFile
from nni_airflow.errors import InputError, brief
from nni_airflow.expansion import Expansion
from nni_airflow.form import form_changes, unread_keys
from nni_airflow.operators.announcing import announce, outlets_for
from nni_airflow.operators.base import RUN_KEY, failing_for_good, noting_the_problem
from nni_airflow.operators.limits import Limits
from nni_airflow.operators.links import HistoryLink, SweepLink
from nni_airflow.settings import default_root


class PlanOperator(BaseOperator):
    """Fixes the run's config, takes a snapshot of its code, and returns the names of its machines."""

    template_fields: Sequence[str] = ("inputs", "search_space", "for_each")
    operator_extra_links = (SweepLink(), HistoryLink())

    def __init__(
        self,
        *,
        file: SweepFile,
        limits: Limits,
        inputs: Any = None,
        search_space: Any = None,
        expansion: Expansion | None = None,
        form_prefix: str = "",
        is_scheduled: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.outlets = outlets_for(file.asset)
        self.file = file  # as read just now, since each task parses its DAG file
        self.limits = limits
        self.inputs = inputs
        self.search_space = search_space
        self.expansion = expansion
        self.for_each = expansion and expansion.given
        self.form_prefix = form_prefix
        self.is_scheduled = is_scheduled

    def execute(self, context: Context) -> list[str]:
        from nni_airflow.engine.environments.services import Services
        from nni_airflow.engine.planning.claiming import claim_history, claimant_of
        from nni_airflow.engine.planning.planner import RunContext, plan_run
        from nni_airflow.engine.planning.root import check_root_lasts
        from nni_airflow.engine.stored.catalogue import claim_run_id
        from nni_airflow.engine.stored.owners import group_of

        began = time.time()
        with failing_for_good(self), noting_the_problem(context), self.limits.enforced():
            file = self._load(context)
            undeclared = [key for key in context["params"] if key not in self.dag.params]
            for note in (*file.notes, *unread_keys(self.form_prefix, undeclared)):
                self.log.warning("Note: %s", note)
            root = file.sweep.experiment_working_directory or default_root()
            bundle = getattr(context["ti"], "bundle_instance", None)
            checkout = getattr(bundle, "repo_path", bundle.path) if bundle and bundle.version else None
            check_root_lasts(root, in_a_pod=is_executor_pod(), versioned=checkout)
            file = claim_history(file, root, claimant_of(file, self.dag_id, group_of(self.task_id)))
            owner = f"{self.dag_id} {self.task_id} {context['dag_run'].run_after.timestamp()} {context['run_id']}"
            dag_run = context["dag_run"]
            dates = dag_run.logical_date, dag_run.data_interval_start, dag_run.data_interval_end
            run_id = claim_run_id(root, file.name, context["run_id"], owner)
            run_context = RunContext(*dates, is_scheduled=self.is_scheduled, bundle_version=bundle and bundle.version)
            run = plan_run(file, root, run_id, run_context)
            self.limits.grant(run, context, began)
            self.log.info("This run's results are in %s", run.address)
            context["ti"].xcom_push(RUN_KEY, run.address)
            if self.file.asset:  # a rollback must not wait for this run to end, or depend on its success
                announce(self, context, run, self.file.asset, only_a_restore=True)
        return list(Services(run))

    def _load(self, context: Context) -> SweepFile:
        if (file := self.file).problem:
            raise InputError(file.problem)
        from_form = form_changes(file.sweep, self.form_prefix, context["params"])
        from_dag = {}
        if self.inputs is not None:
            if not isinstance(self.inputs, dict):
                raise InputError(f"sweep(): inputs: {brief(self.inputs)} should be a mapping of names to values.")
            from_dag["inputs"] = file.sweep.inputs | self.inputs
        if self.search_space is not None:
            from_form.pop("searchSpace", None)
            from_dag["searchSpace"] = self.search_space
        if self.expansion:
            file = self._with_items(file, self.expansion)
        return file.with_changes(from_dag, "sweep()").with_changes(from_form, "The trigger form")

    def _with_items(self, file: SweepFile, expansion: Expansion) -> SweepFile:
        try:
            if items := expansion.items(self.for_each):
                return file.with_changes({"forEach": items}, expansion.asker)
        except InputError as error:
            raise InputError(f"{file.path}: {error}") from None
        raise AirflowSkipException(f"{expansion.asker} was given no item, so there is nothing to tune.")
