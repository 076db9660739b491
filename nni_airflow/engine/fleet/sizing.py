"""How many environments each service should have."""

import math
from collections.abc import Mapping

from nni_airflow.engine.fleet.member import Member
from nni_airflow.engine.fleet.supplier import Supplier


def environments_wanted(
    demand: int, suppliers: Mapping[str, Supplier], serving: Mapping[str, list[Member]]
) -> dict[str, int]:
    """A machine is kept able to take all it can. A cluster gets an even share, and what the others cannot take."""
    able = {name: _ability(supplier, serving[name]) for name, supplier in suppliers.items()}
    wanted, left = {}, demand
    # Clusters come last among equals, so that they take what rounding leaves.
    in_order = sorted(suppliers, key=lambda name: (able[name], suppliers[name].service.is_elastic))
    for position, name in enumerate(in_order):
        service, fair = suppliers[name].service, math.ceil(left / (len(in_order) - position))
        left -= min(fair, able[name])
        wanted[name] = math.ceil(min(fair if service.is_elastic else demand, service.capacity) / service.slots)
    return wanted


def _ability(supplier: Supplier, members: list[Member]) -> int:
    """How many trials it can be counted on to run at once."""
    service, ready = supplier.service, [member for member in members if member.is_ready]
    if supplier.failures:
        return len(ready) * service.slots
    if service.most_gpus and service.machine and ready:
        seats = len(ready[0].cards) * (service.machine.max_trial_number_per_gpu or 1) // service.most_gpus
        return min(max(seats, sum(len(member.recorded.jobs) for member in ready)), service.capacity)
    return service.capacity
