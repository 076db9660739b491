"""Which combinations of upstream trials a stage runs on."""

from collections import defaultdict
from collections.abc import Iterator, Mapping

from nni_airflow.engine.stored.trial import Lineage, Trial
from nni_airflow.spec.pipeline import Stage


class Join:
    """Parents' trials multiply, but only where they agree on common ancestors. It takes them one by one."""

    def __init__(self, parents: Mapping[str, Stage]) -> None:
        stages = {name: stage.ancestors | {name} for name, stage in parents.items()}
        # For a trial of each parent: the other parents in turn, each with the stages on which it must agree by then.
        self._routes: dict[str, list[tuple[str, tuple[str, ...]]]] = {name: [] for name in parents}
        for name, route in self._routes.items():
            known, others = set(stages[name]), [other for other in parents if other != name]
            while others:
                others.remove(other := max(others, key=lambda other: len(known & stages[other])))
                route.append((other, tuple(sorted(known & stages[other]))))
                known |= stages[other]
        steps = {step for route in self._routes.values() for step in route}
        self._indexes: dict[tuple[str, tuple[str, ...]], dict[tuple[int, ...], list[Lineage]]] = {
            step: defaultdict(list) for step in steps
        }

    def add(self, trial: Trial) -> Iterator[Lineage]:
        """The variants that `trial` completes."""
        own = trial.lineage | {trial.stage: trial.number}
        for (parent, common), index in self._indexes.items():
            if parent == trial.stage:
                index[tuple(own[name] for name in common)].append(own)
        return self._extend(own, self._routes[trial.stage])

    def _extend(self, partial: Lineage, route: list[tuple[str, tuple[str, ...]]]) -> Iterator[Lineage]:
        if not route:
            yield dict(sorted(partial.items()))
            return
        for other in self._indexes[route[0]].get(tuple(partial[name] for name in route[0][1]), ()):
            yield from self._extend(partial | other, route[1:])
