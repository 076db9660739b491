"""Which history a sweep gets. Each has one owner, and others may at most read it."""

import itertools
import logging
import shlex
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from urllib.parse import unquote

from nni_airflow.config.loading import SweepFile
from nni_airflow.engine.stored.addresses import address_of
from nni_airflow.engine.stored.history import History, history_in
from nni_airflow.engine.stored.owners import Owner, Ownership
from nni_airflow.engine.stored.ownership import ownership_in, pass_on
from nni_airflow.engine.stored.run import Run
from nni_airflow.errors import InputError, SweepError
from nni_airflow.transport import open_storage

log = logging.getLogger(__name__)

_SEPARATOR = "--"


class ClaimLostError(SweepError):
    """Another process has recorded an owner since this one looked."""


@dataclass(frozen=True)
class _Experiment:
    name: str
    address: str
    history: History
    records: int
    ownership: Ownership | None

    @classmethod
    def read(cls, root: str, name: str) -> "_Experiment":
        history = history_in(address := address_of(root, name))
        records = history.owners.last_number()  # first, so that a record that comes meanwhile makes a claim fail
        return cls(name, address, history, records, ownership_in(address))

    @property
    def owner(self) -> Owner:
        assert self.ownership
        return self.ownership.owner

    @property
    def has_had_a_dag(self) -> bool:
        return bool(self.ownership and any(owner.dag_id for owner in (self.owner, *self.ownership.former)))


@dataclass(frozen=True)
class Claim:
    file: SweepFile
    """Under the name that its runs are stored by."""
    experiment: _Experiment
    owner: Owner | None
    """None if it only reads the history."""

    def record(self) -> None:
        """Raises ClaimLostError, after which the history must be chosen again."""
        found, owner = self.experiment, self.owner
        if not owner or (found.records and found.ownership and found.owner == owner):
            return
        if not pass_on(found.address, found.records, found.ownership, owner):
            raise ClaimLostError(f"The owner of {found.address} has just changed. Try again.")
        if found.ownership and owner.dag_id and not found.owner.dag_id:
            log.info("The history %s passes from %s to %s, which runs that file.", found.name, found.owner, owner)


def claimant_of(file: SweepFile, dag_id: str | None = None, group_id: str = "") -> Owner:
    asset = file.sweep.champion.asset if dag_id and file.sweep.champion else None
    return Owner.of_file(file.path, dag_id, group_id, asset)


def claim_history(file: SweepFile, root: str, claimant: Owner) -> SweepFile:
    while True:
        with suppress(ClaimLostError):
            (claim := choose_history(file, root, claimant)).record()
            return claim.file


def choose_history(file: SweepFile, root: str, claimant: Owner) -> Claim:
    """Stores nothing. Raises InputError if the name is written out, and is another's."""
    first, *others = _candidates(file, root)
    owned = [found for found in (first, *others) if found.ownership]
    on_its_file = _on_the_file(file, owned, claimant)
    if file.sweep.read_only_history:
        return _claim(file, (on_its_file or [first])[0], None)
    if claimant.dag_id:
        # A file's history passes to the first DAG that runs it, since a sweep is usually tried before it is deployed.
        own = [found for found in owned if found.owner.is_now(claimant)]
        own += [found for found in on_its_file if not found.has_had_a_dag]
    else:
        own = [found for found in on_its_file if not found.owner.dag_id]
    if own:
        return _claim(file, own[0], claimant)
    is_named = bool(file.sweep.experiment_name)
    is_copy_of_dags = is_named and owned and first.owner.dag_id and first.owner.checksum == claimant.checksum
    if not claimant.dag_id and (on_its_file or is_copy_of_dags):
        chosen = (on_its_file or [first])[0]
        log.warning(
            "The history %s belongs to %s. A run that begins here only reads it, and promotes no champion.",
            *(chosen.name, chosen.owner),
        )
        return _claim(file, chosen, None)
    if is_named and owned:
        raise InputError(_refusal(file, first, claimant))
    for rival in (found.owner for found in owned if claimant.asset and found.owner.asset == claimant.asset):
        raise InputError(
            f"{file.path}: champion.asset: {claimant.asset!r} announces the champions of {rival}, so {claimant} "
            "cannot have it too. Remove the key, and each gets an Asset of its own. "
            f"If this is that sweep under a new name, run: {_hand_over_command(first, claimant)}"
        )
    if not first.ownership:
        return _claim(file, first, claimant)
    chosen = _unused(root, f"{file.name}{_SEPARATOR}{claimant.label}", claimant)
    log.warning(
        "The default name %s belongs to %s, so this sweep has the history %s. If it is that sweep under a new name, "
        "run: %s",
        *(first.name, first.owner, chosen.name, _hand_over_command(first, claimant)),
    )
    return _claim(file, chosen, claimant)


def experiments_of(file: SweepFile, root: str) -> list[str]:
    """The names under which this file's runs are stored, whether the command line or DAGs have made them."""
    if file.sweep.experiment_name:
        return [file.name]
    claimant, (first, *others) = claimant_of(file), _candidates(file, root)
    owned = [found for found in (first, *others) if found.ownership]
    exact = [found.name for found in _on_the_file(file, owned, claimant)]
    # A DAG often runs a deployed copy of the file.
    copies = [found.name for found in owned if found.owner.dag_id and found.owner.resembles(claimant)]
    if exact or copies or not first.ownership or file.sweep.read_only_history:
        return exact or copies or [first.name]
    return [_unused(root, f"{file.name}{_SEPARATOR}{claimant.label}", claimant).name]


def is_run_of(file: SweepFile, run: Run) -> bool:
    """Whether a run under one of its `experiments_of` is this file's. Readers and former owners share that folder."""
    claimant, maker, is_reader = claimant_of(file), run.maker, file.sweep.read_only_history
    if not maker.dag_id and maker.file == claimant.file:
        return True
    if maker.dag_id and is_reader:  # a DAG often runs a deployed copy of the file
        return run.sweep.read_only_history and Path(maker.file or "").parts[-2:] == file.path.parts[-2:]
    return run.sweep.read_only_history == is_reader and (bool(maker.dag_id) or maker.has_file_of(claimant))


def histories_to_import_into(file: SweepFile, root: str) -> dict[str, History]:
    """By name. Trials may be imported for a DAG, but not for another file."""
    if file.sweep.read_only_history:
        raise InputError(f"{file.path}: readOnlyHistory: true forbids adding trials to the history. Name a --run-id.")
    found = [_Experiment.read(root, name) for name in experiments_of(file, root)]
    if any(each.ownership and not each.owner.dag_id for each in found):
        choose_history(file, root, claimant_of(file))
    return {each.name: each.history for each in found}


def hand_over(address: str, owner: Owner) -> Owner | None:
    """Returns the owner until now."""
    history = history_in(address)
    while True:
        records, before = history.owners.last_number(), ownership_in(address)
        if not before and not history.storage.names(""):
            raise InputError(f"There is no history in {address}. Name an experiment's folder, ROOT/EXPERIMENT.")
        if before and not owner.file:  # so that commands find the runs by their file until the DAG has run
            owner = replace(owner, file=before.owner.file, checksum=before.owner.checksum)
        if pass_on(address, records, before, owner):
            return before.owner if before else None


def _candidates(file: SweepFile, root: str) -> list[_Experiment]:
    """The experiment of the file's name. If that is a default, also those that later sweeps got in its place."""
    folders = [] if file.sweep.experiment_name else open_storage(root).names("")
    later = [name for name in map(unquote, folders) if name.startswith(file.name + _SEPARATOR)]
    return [_Experiment.read(root, name) for name in (file.name, *later)]


def _unused(root: str, name: str, claimant: Owner) -> _Experiment:
    """Or the claimant's own, if another of its runs has just made that."""
    names = itertools.chain([name], (f"{name}-{number}" for number in itertools.count(2)))
    experiments = (_Experiment.read(root, name) for name in names)
    return next(
        found
        for found in experiments
        if not found.ownership or (found.owner.is_now(claimant) if claimant.dag_id else found.owner == claimant)
    )


def _on_the_file(file: SweepFile, owned: list[_Experiment], claimant: Owner) -> list[_Experiment]:
    """Those whose owners run this file. That one may have moved here counts only if none is here already."""
    here = [found for found in owned if found.owner.file == claimant.file]
    moved = [found for found in owned if found.owner.has_file_of(claimant)]
    return here or [found for found in moved if file.sweep.experiment_name or found.owner.resembles(claimant)]


def _claim(file: SweepFile, experiment: _Experiment, owner: Owner | None) -> Claim:
    return Claim(file if experiment.name == file.name else file.named(experiment.name), experiment, owner)


def _refusal(file: SweepFile, experiment: _Experiment, claimant: Owner) -> str:
    name, reading = "set another experimentName", "set readOnlyHistory: true"
    if claimant.dag_id:
        name, reading = f"{name}, or pass experiment_name=", f"{reading}, or pass read_only_history=True"
    return (
        f"{file.path}: experimentName: the history {file.name!r} belongs to {experiment.owner}, "
        f"so {claimant} cannot write to it.\n"
        f"For a history of its own, {name}.\n"
        f"To read that history without writing it, {reading}.\n"
        f"To hand it over after a rename, run: {_hand_over_command(experiment, claimant)}"
    )


def _hand_over_command(experiment: _Experiment, owner: Owner) -> str:
    to = [f"--to-dag={owner.dag_id}"] if owner.dag_id else [f"--to-file={owner.file}"]
    group = [f"--group={owner.group_id}"] if owner.group_id else []
    return shlex.join(["nni-airflow", "handover", experiment.address, *to, *group])
