"""How much each parameter matters for being among the best trials, by Optuna's PED-ANOVA."""

import json
from collections import Counter
from contextlib import suppress
from typing import Any

from nni_airflow.algorithms.base import Outcome
from nni_airflow.algorithms.points import OutsideError, locate
from nni_airflow.algorithms.studies import Study
from nni_airflow.config.space import parse_space
from nni_airflow.errors import InputError

_FEWEST, _MOST = 8, 500


def importance(search_space: Any, best_first: list[Any]) -> dict[str, float]:
    """Shares that add up to 1, by top-level parameter. Nothing where there are too few trials to tell."""
    try:
        space = parse_space(search_space)
    except InputError:
        return {}
    study, count = Study(space), 0
    for rank, parameters in enumerate(best_first[:: len(best_first) // _MOST + 1]):
        with suppress(OutsideError):
            study.close(study.open(locate(space, parameters)), Outcome((rank,)))
            count += 1
    shares: Counter[str] = Counter()
    for key, share in study.importances().items() if count >= _FEWEST and len(space.dimensions) > 1 else ():
        shares[json.loads(key)[0]] += share  # type: ignore[assignment]
    return dict(shares.most_common(20))
