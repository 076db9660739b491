"""`forEach`: the items that a sweep is run for, and the key that names each in folders, histories and commands."""

import hashlib
import itertools
import json
import math
import re
import unicodedata
from collections.abc import Collection
from typing import Any

from nni_airflow.config.references import as_text
from nni_airflow.errors import InputError, brief, suggest

Item = dict[str, Any]
"""The inputs that only one item's trials get."""

MAX_ITEMS = 2000
_FORM = "Write it like forEach: {customer: [a, b, c]}."


def items_of(for_each: Any) -> list[Item]:
    """In order. Several lists give every combination, and the last varies fastest, as in Airflow's `expand`."""
    if isinstance(for_each, dict):
        return [dict(zip(for_each, values, strict=True)) for values in itertools.product(*for_each.values())]
    return for_each or []


def check_for_each(for_each: Any) -> Any:
    if for_each is None:
        return None
    if (count := _count(for_each)) > MAX_ITEMS:
        raise InputError(f"has {count:,} items, above the limit of {MAX_ITEMS:,}. Divide them among several sweeps.")
    if not count:
        raise InputError(f"{brief(for_each)} has no item. {_FORM}")
    items, seen = items_of(for_each), dict[str, Item]()
    for item in items:
        if item.keys() != items[0].keys():
            raise InputError(f"{brief(item)} has other names than {brief(items[0])}. Give all items the same ones.")
        # Some file systems take no notice of letter case.
        if _as_json(other := seen.setdefault(key_of(item).lower(), item)) != _as_json(item):
            raise InputError(f"{brief(other)} and {brief(item)} would share one folder. Rename one, or remove it.")
    return for_each


def key_of(item: Item) -> str:
    """It depends on the values alone, so that an item finds its history whatever else the list holds."""
    key = "+".join(_part_of_key(item[name]) for name in sorted(item))
    return key if len(key) <= 60 else _shortened(key)


def find_key(wanted: Any, known: Collection[str], field: str) -> str:
    """`wanted` is an item's key, its one value, or the mapping of its inputs. Raises InputError."""
    keys = [as_text(wanted), key_of({"": wanted}), *([key_of(wanted)] if isinstance(wanted, dict) else [])]
    if found := next((key for key in keys if key in known), None):
        return found
    fix = suggest(keys[0], list(known)[:MAX_ITEMS]) if known else "Leave it out, since the sweep has no forEach."
    raise InputError(f"{field}: there is no item {brief(wanted)}. {fix}")


def _count(for_each: Any) -> int:
    if isinstance(for_each, list) and all(item and isinstance(item, dict) for item in for_each):
        return len(for_each)
    if not for_each or not isinstance(for_each, dict):
        raise InputError(f"{brief(for_each)} gives its values no name. {_FORM}")
    for name, values in for_each.items():
        if not isinstance(values, list):
            raise InputError(f"{name} is {brief(values)}, and not a list. {_FORM}")
    return math.prod(map(len, for_each.values()))


def _part_of_key(value: Any) -> str:
    text = value if isinstance(value, str) else _as_json(value)
    return text if re.fullmatch(r"[A-Za-z0-9_-]+", text) else _shortened(text)


def _shortened(text: str) -> str:
    letters = unicodedata.normalize("NFKD", text).encode("ascii", "ignore").decode()
    digest = hashlib.sha256(unicodedata.normalize("NFC", text).encode(errors="surrogatepass")).hexdigest()[:10]
    return f"{'-'.join(re.findall('[A-Za-z0-9]+', letters))[:30]}-{digest}".lstrip("-")


def _as_json(value: Any) -> str:
    return json.dumps(value, sort_keys=True, ensure_ascii=False)
