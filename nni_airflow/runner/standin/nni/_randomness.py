"""The global generators of random numbers, in the libraries that are loaded."""

from __future__ import annotations

import pickle
import random
import sys

# For each module, the functions that read and write its state.
_GENERATORS = {
    "random": ("getstate", "setstate"),
    "numpy.random": ("get_state", "set_state"),
    "torch": ("get_rng_state", "set_rng_state"),
}
_UNUSED = 624  # the position of a Mersenne Twister that has just been seeded


def reseed() -> None:
    for name in _GENERATORS:
        if seed := getattr(sys.modules.get(name), "seed", None):
            seed()


def random_states() -> dict[str, bytes]:
    readers = {name: getattr(sys.modules.get(name), read, None) for name, (read, _) in _GENERATORS.items()}
    states = {name: read() for name, read in readers.items() if read}
    if "torch" in states:
        states["torch"] = states["torch"].tolist()  # a tensor's pickle has its address
    return {name: pickle.dumps(state) for name, state in states.items()}


def set_random_states(states: dict[str, bytes]) -> None:
    for name, data in states.items():
        module, state = sys.modules[name], pickle.loads(data)
        getattr(module, _GENERATORS[name][1])(module.ByteTensor(state) if name == "torch" else state)


def seeded_since(before: dict[str, bytes]) -> dict[str, bytes]:
    """The states of those that have been given a fixed seed, and not merely loaded or drawn from."""
    return {name: state for name, state in random_states().items() if state != before.get(name) and _is_seeded(name)}


def _is_seeded(name: str) -> bool:
    module = sys.modules[name]
    if name == "torch":
        return bool(module.initial_seed() < 2**32)  # its own seeds are longer
    if name == "random":
        return bool(random.getstate()[1][-1] == _UNUSED)
    state = module.get_state(legacy=False)["state"]
    return bool(state.get("pos") == _UNUSED and state["key"][0] != 2**31)  # where NumPy itself seeds, that comes first
