"""JSON without `import json`, which takes almost as long as Python's start, because it imports `re`.

These are the C functions that `json` itself calls. They are private, so only Pythons known to have them use them.
"""

from __future__ import annotations

import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


def _plain(value: Any) -> Any:
    """Numbers from numpy, PyTorch, TensorFlow, JAX and `decimal`, without importing any of them."""
    for conversion in ("tolist", "numpy", "__float__"):
        if hasattr(value, conversion):
            return getattr(value, conversion)()
    return str(value) if hasattr(value, "__fspath__") else repr(value)


if sys.implementation.name == "cpython" and sys.version_info < (3, 15):
    from _json import encode_basestring_ascii, make_encoder, make_scanner

    class _Defaults:
        strict, object_hook, object_pairs_hook = True, None, None
        parse_int, parse_float, parse_constant = int, float, float

    def loads(text: str) -> Any:
        return make_scanner(_Defaults)(text, 0)[0]  # type: ignore[arg-type]

    def dumps(value: Any) -> str:
        flags = {"sort_keys": False, "skipkeys": True, "allow_nan": True}
        return "".join(make_encoder({}, _plain, encode_basestring_ascii, None, ": ", ", ", **flags)(value, 0))

else:
    import json

    def loads(text: str) -> Any:
        return json.loads(text)

    def dumps(value: Any) -> str:
        return json.dumps(value, default=_plain, skipkeys=True)
