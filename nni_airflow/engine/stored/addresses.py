"""Where runs are: ROOT/EXPERIMENT/RUN_ID, with any text as a name."""

import hashlib
import re

from nni_airflow.errors import InputError


def folder_name(name: str) -> str:
    """Any text as one harmless path component. Different texts get different names."""
    escaped = re.sub(r"^[._]|[^\w .:+=@,-]", _percent_encoded, name)
    if len(encoded := escaped.encode()) > 200:
        return f"{encoded[:180].decode(errors='ignore')}-{hashlib.sha256(encoded).hexdigest()[:12]}"
    return escaped


def _percent_encoded(match: re.Match[str]) -> str:
    return "".join(f"%{byte:02X}" for byte in match[0].encode(errors="surrogatepass"))


def address_of(root: str, *names: str) -> str:
    if not all(names):
        raise InputError("A run id cannot be empty.")
    return "/".join([root.rstrip("/"), *map(folder_name, names)])
