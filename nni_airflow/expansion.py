"""The items that a DAG gives a sweep, by `expand`, `expand_kwargs` or `for_each`, as the key `forEach` takes them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from airflow.sdk import XComArg

from nni_airflow.config.safety import exposed_inputs
from nni_airflow.errors import InputError, brief


@dataclass(frozen=True)
class Expansion:
    asker: Literal["expand()", "expand_kwargs()", "for_each"]
    given: Any
    """It may be an XCom, or hold some."""

    @property
    def gives_a_list(self) -> bool:
        """Whether the sweep's result is the list of its items' summaries, like that of a mapped task."""
        return self.asker != "for_each"

    @property
    def names(self) -> list[str] | None:
        """Of the inputs that each item has. None if only the run will tell."""
        return next((list(one) for one in self._mappings), None)

    def check(self) -> None:
        """For what is known as the DAG is parsed. Airflow stores that, so it must hold no secret."""
        self.items(self.given)
        for mapping in self._mappings:
            for problem in exposed_inputs(dict(mapping)):
                raise InputError(f"{self.asker}: {problem.removeprefix('inputs.')}")

    def items(self, value: Any) -> Any:
        """`value` is `given`, with its XComs pulled or not. The result is empty if there is no item."""
        if isinstance(value, XComArg):
            return value
        if isinstance(value, Mapping) and value and self.asker != "expand_kwargs()":
            lists = {name: self._as_list(name, values) for name, values in value.items()}
            return {} if [] in lists.values() else lists
        if _is_a_list(value):
            items = list(value)
            if all(isinstance(item, Mapping | XComArg) for item in items):
                return items
        example = {
            "expand()": "expand(customer=['a', 'b'])",
            "expand_kwargs()": "expand_kwargs([{'customer': 'a'}, {'customer': 'b'}])",
            "for_each": "for_each={'customer': ['a', 'b']}",
        }
        raise InputError(f"{self.asker}: {brief(value)} names no inputs. Write it like {example[self.asker]}.")

    @property
    def _mappings(self) -> list[Mapping[str, Any]]:
        return [one for one in (self.given if _is_a_list(self.given) else [self.given]) if isinstance(one, Mapping)]

    def _as_list(self, name: str, values: Any) -> Any:
        if isinstance(values, XComArg):
            return values
        if isinstance(values, Mapping):  # Airflow maps a task over its pairs
            return list(values.items())
        if _is_a_list(values):
            return list(values)
        raise InputError(f"{self.asker}: {name} is {brief(values)}. Give a list, or a task that returns one.")


def _is_a_list(value: Any) -> bool:
    """What a mapped task returns is a lazy sequence, and so are the results of `map` and `zip`."""
    return isinstance(value, Sequence) and not isinstance(value, str | bytes)
