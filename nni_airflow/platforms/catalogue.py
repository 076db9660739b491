"""Finds the service for each platform, by entry point."""

import functools
from collections import Counter
from collections.abc import Iterable
from importlib.metadata import entry_points

from nni_airflow.config.training_service import SERVICE_ENTRY_POINTS
from nni_airflow.platforms.base import EnvironmentService, ServiceContext


@functools.cache
def available_platforms() -> set[str]:
    return entry_points(group=SERVICE_ENTRY_POINTS).names


@functools.cache
def _service_class(platform: str) -> type[EnvironmentService]:
    service_class: type[EnvironmentService] = entry_points(group=SERVICE_ENTRY_POINTS)[platform].load()
    return service_class


def make_services(assignments: Iterable[ServiceContext]) -> dict[str, EnvironmentService]:
    """By name. Where names collide, as for two entries of one host, later ones get a number."""
    services = {}
    counts: Counter[str] = Counter()
    for assignment in assignments:
        for service in _service_class(assignment.block.platform).for_block(assignment):
            counts[service.name] += 1
            if counts[service.name] > 1:
                service.name = f"{service.name}_{counts[service.name]}"
            services[service.name] = service
    return services
