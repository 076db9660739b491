"""What one environment of a cluster is made of, whichever platform's words describe it."""

from dataclasses import dataclass

MAX_NODES = 1000


@dataclass(frozen=True)
class Role:
    """Some nodes that are alike."""

    name: str
    count: int
    image: str | None
    cpu: float | None
    memory: float | None
    gpus: int
    enough: int | None
    """A trial has succeeded once this many of them have. None: their success decides nothing."""
    shared_memory: float | None = None
    infiniband: bool = False


def by_rank(roles: list[Role]) -> list[Role]:
    """Rank 0 speaks for the trial, so it is none of the servers that merely run until the others are done."""
    return sorted(roles, key=lambda role: (role.enough is None, role.name.lower().partition("_")[0] == "ps"))
