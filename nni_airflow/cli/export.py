"""Write a run into an Optuna storage, as a study."""

import argparse
import warnings

from nni_airflow.cli.common import add_item_argument, add_run_arguments, find_run, stdout_to_stderr
from nni_airflow.cli.optuna_storage import STORAGE_HELP, opened, without_password
from nni_airflow.errors import InputError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_run_arguments(parser)
    add_item_argument(parser)
    parser.add_argument("--storage", required=True, metavar="URL", help=STORAGE_HELP)
    parser.add_argument("--study", metavar="NAME", help="the study's name (default: EXPERIMENT/RUN_ID)")
    parser.add_argument("--stage", help="of a pipeline (default: the last)")
    parser.add_argument("--force", action="store_true", help="replace a study that has that name")


def execute(options: argparse.Namespace) -> int:
    import optuna

    from nni_airflow.engine.reading.study import as_study

    optuna.logging.set_verbosity(optuna.logging.WARNING)
    where = without_password(options.storage)
    with stdout_to_stderr():
        study = as_study(find_run(options), options.stage)
        name = options.study or study.study_name
        with opened(options.storage, must_exist=False) as storage:
            if name in optuna.get_all_study_names(storage):
                if not options.force:
                    raise InputError(f"{where} has a study {name!r} already. Give another --study, or --force.")
                optuna.delete_study(study_name=name, storage=storage)
            copy = optuna.create_study(storage=storage, study_name=name, directions=study.directions)
            if study.metric_names:
                with warnings.catch_warnings(action="ignore"):
                    copy.set_metric_names(study.metric_names)
            copy.add_trials(study.trials)
    print(f"The study {name} in {where} now has the run's {len(study.trials)} trials.")
    return 0
