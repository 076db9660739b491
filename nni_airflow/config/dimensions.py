"""NNI's nine numeric types and two more for integers, each as a map from a quantile in [0, 1] to a value.

Every tuner works on quantiles, so none of them needs to know about logarithms, rounding or normals.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from statistics import NormalDist
from typing import Any

from nni_airflow.errors import InputError, brief

ARGUMENTS = {
    "randint": ("low", "high"),
    "qrandint": ("low", "high", "q"),
    "lograndint": ("low", "high"),
    "uniform": ("low", "high"),
    "quniform": ("low", "high", "q"),
    "loguniform": ("low", "high"),
    "qloguniform": ("low", "high", "q"),
    "normal": ("mu", "sigma"),
    "qnormal": ("mu", "sigma", "q"),
    "lognormal": ("mu", "sigma"),
    "qlognormal": ("mu", "sigma", "q"),
}
_TAIL = 1e-9  # normals end at six standard deviations, so that quantiles 0 and 1 are finite


@dataclass(frozen=True)
class Integers:
    """The `randint` family: `size` values from `low` on. Only those with a step of 1 can be `log`."""

    key: str
    low: int
    size: int
    step: int = 1
    log: bool = False

    def at(self, quantile: float) -> int:
        position = self.low * math.expm1(quantile * self._log_span) if self.log else quantile * self.size
        return self.low + self.step * min(int(position), self.size - 1)

    def quantile_of(self, value: float) -> float:
        position = round((value - self.low) / self.step) + 0.5
        return math.log1p(position / self.low) / self._log_span if self.log else position / self.size

    def grid(self, depth: int) -> Iterable[float]:
        return (self.quantile_of(self.low + self.step * index) for index in range(self.size))

    @property
    def _log_span(self) -> float:
        return math.log1p(self.size / self.low)

    def is_covered(self, depth: int) -> bool:
        return True


@dataclass(frozen=True)
class Reals:
    """The uniform and normal families. `a` and `b` are the bounds, or else mu and sigma."""

    key: str
    a: float
    b: float
    step: float | None
    log: bool
    normal: bool

    def at(self, quantile: float) -> float:
        value = self._unrounded(quantile)
        if self.step:
            value = without_noise(round(value / self.step) * self.step)
        return value if self.normal else min(max(value, self.a), self.b)

    @cached_property
    def size(self) -> float:
        if self.step:
            return self._multiples.stop - self._multiples.start
        return 1 if self.at(0) == self.at(1) else math.inf

    def grid(self, depth: int) -> Iterable[float]:
        """The median, the quartiles and so on, with one quantile for each distinct value."""
        quantiles = [n / 2**level for level in range(1, depth + 2) for n in range(1, 2**level, 2)]
        if self.step and self.is_covered(depth):
            quantiles += [self.quantile_of(multiple * self.step) for multiple in self._multiples]
        return {self.at(quantile): quantile for quantile in quantiles}.values()

    def is_covered(self, depth: int) -> bool:
        """Whether the grid of this depth holds every value."""
        return bool(self.size <= 2**depth)

    @property
    def _multiples(self) -> range:
        assert self.step
        return range(round(self._unrounded(0) / self.step), round(self._unrounded(1) / self.step) + 1)

    def _unrounded(self, quantile: float) -> float:
        if self.normal:
            value = NormalDist(self.a, self.b).inv_cdf(min(max(quantile, _TAIL), 1 - _TAIL))
            return math.exp(value) if self.log else value
        if self.log:
            return float(self.a ** (1 - quantile) * self.b**quantile)
        return self.a * (1 - quantile) + self.b * quantile

    def quantile_of(self, value: float) -> float:
        if value <= self._unrounded(0):
            return 0.0
        if value >= self._unrounded(1):
            return 1.0
        scale = math.log if self.log else float
        if self.normal:
            return NormalDist(self.a, self.b).cdf(scale(value))
        return (scale(value) - scale(self.a)) / (scale(self.b) - scale(self.a))


def without_noise(value: float) -> float:
    """0.3 for 3 * 0.1. A float holds 15 decimal digits exactly, and arithmetic disturbs only those after them."""
    return float(f"{value:.15g}")


def parse_numeric(key: str, kind: str, values: Any) -> Integers | Reals:
    names = ARGUMENTS[kind]
    given = f"{kind} {brief(values)}"
    if not isinstance(values, list) or len(values) != len(names):
        raise InputError(f"{given} has the wrong shape. Write _value: [{', '.join(names)}].")
    a, b, *rest = (_number(value, given) for value in values)
    if kind.endswith("randint"):
        return _integers(key, kind, [a, b, *(rest or [1])], given)
    step = rest[0] if rest else None
    reals = Reals(key, a, b, step, log="log" in kind, normal="normal" in kind)
    if problem := _problem_of(reals):
        raise InputError(f"{given} {problem}")
    return reals


def _integers(key: str, kind: str, numbers: list[float], given: str) -> Integers:
    low, high, step = whole = list(map(int, numbers))
    if whole != numbers or low >= high:
        raise InputError(f"{given} is not a range of whole numbers. Put low below high, which is excluded.")
    if step < 1 or (kind == "lograndint" and low < 1):
        raise InputError(f"{given} needs {'q' if step < 1 else 'low'} to be 1 or more.")
    return Integers(key, low, -((low - high) // step), step, log=kind == "lograndint")


def _problem_of(reals: Reals) -> str | None:
    if reals.step is not None and reals.step <= 0:
        return "has a step q that is not above 0. Use a positive step."
    if reals.normal and reals.b <= 0:
        return "has a sigma that is not above 0. Use a positive sigma."
    if not reals.normal and reals.a > reals.b:
        return "has low above high. Swap them."
    if reals.log and not reals.normal and reals.a <= 0:
        return "needs low above 0. The bounds are values, not exponents: write [1e-5, 0.1]."
    try:
        if math.isfinite(reals.at(0)) and math.isfinite(reals.at(1)) and reals.size:
            return None
    except OverflowError:
        pass
    return "reaches numbers too large for a float. Narrow it; a lognormal's mu and sigma are logarithms."


def _number(value: Any, given: str) -> float:
    try:
        if not isinstance(value, bool) and math.isfinite(number := float(value)):
            return number
    except (TypeError, ValueError, OverflowError):
        pass
    raise InputError(f"{given} holds {brief(value)}, which is not a finite number. Write it like 0.001.")
