"""What counts as a secret. The checks of a sweep file and the runner's masking share these rules."""

from __future__ import annotations

import functools
import json
import re
from contextlib import suppress
from pathlib import Path
from typing import Any, Iterable, Iterator, Mapping
from urllib.parse import unquote, unquote_plus

_DEEPEST = 100  # deeper than a sweep file may be

# These match a name's words, in lower case and joined by underscores.
_OWNERS = (
    "api|access|secret|private|account|auth|bearer|refresh|signing|encryption|license|fernet|sas|ssh|db|smtp|pg|mysql|"
    "redis|aws|azure|hf|hub|huggingface|openai|anthropic|wandb|comet|neptune|mlflow|kaggle|github|gitlab|slack"
)
_CERTAIN = re.compile(
    rf"(passw(or)?d|passphrase|secret|credentials?|authorization|(^|_)({_OWNERS})_?(key|token|pass|pwd))(_|$)"
)
_LIKELY = re.compile(
    r"(token|webhook(_url)?|(^|_)(key|pass|auth)|_(pwd|pat))(_(read|write|ro|rw|dev|test|staging|prod|\d+))*$"
)
_POSSIBLE = re.compile(r"(^|_)(key|token|pass|auth|sig|signature|webhook)(_|$)")
_HARMLESS = re.compile(
    r"(^|_)(pad|padding|eos|bos|unk|sep|cls|mask|start|stop|end|special|max|min|per)_token"
    r"|(^|_)(sort|cache|primary|foreign|partition|group|join|label|public|s3|object)_key"
    r"|(^|_)(first|second|one|two|single|multi|forward|backward)_pass"
)
_DESCRIBES = re.compile(
    r"(^|_)(files?|path|dir|folder|name|type|mode|length|len|size|count|arn|sock|env|var|stdin|"
    r"(?<!access_key_)(?<!api_key_)(?<!vault_secret_)ids?|"
    r"host|port|(?<!webhook_)ur[il]|endpoint|region|location|zone|project|bucket|database|schema|version|"
    r"backend|provider|source|helper|method|col(umn)?s?|fields?|bits|dim)$"
)

_SWITCH = re.compile(r"|true|false|yes|no|on|off|none|null|[01]|-?\d*\.\d+", re.I)
_SETTING_VALUE = re.compile(r"default|auto|anon(ymous)?|env(ironment)?|\d{1,4}", re.I)
_ABSOLUTE = re.compile(r"/|[A-Za-z]:[\\/]")
_PATH = re.compile(
    r"(~|\.\.?)/.*|[A-Za-z]:[\\/].*|/[a-z0-9/]*|/[\w/ @-]*[._-][\w/ .@-]*|[\w/.-]+\.(json|ya?ml|pem|txt)"
)
_WORD_OR_FILE = re.compile(r".{0,7}|[a-z_/]{0,15}|[\w/=.-]+\.[a-z]{2,7}")
_IDENTIFIER = re.compile(r"[a-z0-9]+([_/][a-z0-9]+)+")
_UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", re.I)
_PLACEHOLDER = re.compile(r"\$[{(A-Z_]|\$[a-z_]+$|^%\w+%$|<%|^\?\?\?$|^\{?\*+\}?$|^<.*>$|^\[\w+\]$")

_URL_PASSWORD = re.compile(r"""://[^\s/:@"\[]*:(?!\d+[/?#,;])([^\s"]{1,2000}?)@(?![^\s/,"]*@)""")
_UP_TO_THE_LAST_AT = re.compile(r"""(?:(?!://)[^\s"]){1,2000}(?=@)""")
_URL_SIGNATURE = re.compile(r"""[?&](?:[\w-]{1,30}[-_])?(?:sig|signature)=([^\s&#;"']+)""", re.I)
_CONNECTION = re.compile(r"\b(?:uid|user(?: id|name)?|server|driver|dsn|data source) *=[^;]{0,500};", re.I)
_CONNECTION_PASSWORD = re.compile(r"""(?:^|;) *(?:pwd|password) *= *(?:\{((?:[^}]|\}\})+)\}|([^;"'\n]+))""", re.I)
_HEADER = re.compile(
    r"""(?:^(?=Bearer \S+$)|authorization["']?[:=] ?["']?)(?:Bearer|Basic|Token) ([\w.~+/=-]+)""", re.I
)
_URL_TOKEN = re.compile(r"https?://([\w.-]+):?@")
_SCHEME = re.compile(r"\b(?:Bearer|Basic) ([\w.~+/=-]+)")
_SETTING = re.compile(
    r"""(?<![\w.-])(?=(?:([\w.-]{1,100})=|--([\w.-]{1,100})\ (?!-)) ("[^"]*"|'[^']*'|[^\s;&"']{1,4000}))""", re.X
)
_ASSIGNMENT = re.compile(r"""^[ \t]*(?:export )?(\w+) *= *(?:"([^"]*)"|'([^']*)'|(.*?)(?: #|$))""", re.M)


@functools.lru_cache(maxsize=4096)
def _words(name: str) -> str:
    return re.sub(r"[\W_]+|(?<=[a-z0-9])(?=[A-Z])", "_", name).lower().strip("_")


def _is_secret_name(name: str) -> bool:
    """Whether a variable of that name holds a secret, as far as the name tells."""
    words = _words(name)
    is_likely = _LIKELY.search(words) and not _HARMLESS.search(words)
    return bool((is_likely or _CERTAIN.search(words)) and not _DESCRIBES.search(words))


def is_switch(value: str) -> bool:
    return bool(_SWITCH.fullmatch(value))


def is_secret_input(name: str, value: str) -> bool:
    """Stricter than for a variable, since a parameter like `text_key` or `image_token` is seldom a secret."""
    words = _words(name)
    is_certain = _CERTAIN.search(words) or (words == "pwd" and not _ABSOLUTE.match(value))
    if not (is_certain or _POSSIBLE.search(words)) or _is_ordinary(words, value) or _PLACEHOLDER.search(value):
        return False
    if _SETTING_VALUE.fullmatch(value) and "pass" not in words and "pwd" not in words:
        return False
    if "auth" in words and _SCHEME.fullmatch(value):
        return True
    is_a_token = words.endswith("token") and " " not in value and not _WORD_OR_FILE.fullmatch(value)
    return bool(is_certain or ((is_a_token or _looks_random(value)) and not _HARMLESS.search(words)))


def is_secret_variable(name: str, value: str) -> bool:
    words = _words(name)
    if not _is_secret_name(name):
        return is_secret_input(name, value)
    is_a_name = _WORD_OR_FILE.fullmatch(value) or (_IDENTIFIER.fullmatch(value) and not _looks_random(value))
    names_a_column = is_a_name and words.endswith("key") and not _CERTAIN.search(words)
    return not names_a_column and not _is_ordinary(words, value)


def _is_ordinary(words: str, value: str) -> bool:
    return bool(is_switch(value) or _DESCRIBES.search(words) or ("pass" not in words and _PATH.fullmatch(value)))


def _looks_random(value: str) -> bool:
    """Whether it has a long stretch that mixes letters with digits, or a longer one of both cases."""
    stretches = re.findall(r"[A-Za-z0-9]{14,}", value)
    is_mixed = any(
        not (text.isdigit() or text.isalpha()) or (len(text) >= 30 and text not in (text.lower(), text.upper()))
        for text in stretches
    )
    return bool(is_mixed or _UUID.search(value)) and not _WORD_OR_FILE.fullmatch(value)


def secrets_within(text: str) -> Iterator[str]:
    """The secrets inside any text: a URL's password, `password=...`, `--api-key ...`, or such a value of JSON."""
    if "@" in text:
        yield from _url_passwords(text)
        yield from filter(_looks_random, _URL_TOKEN.findall(text))
    if " " in text:
        yield from filter(_looks_random, _SCHEME.findall(text))
        yield from _HEADER.findall(text)
    if "://" in text:
        yield from (found for found in _URL_SIGNATURE.findall(text) if not _PLACEHOLDER.search(found))
    for form in {text, unquote_plus(text)} if "%3B" in text.upper() else [text]:  # a URL may hold a connection string
        for braced, bare in _CONNECTION_PASSWORD.findall(form) if ";" in form and _CONNECTION.search(form) else ():
            if is_secret_input("password", password := braced or bare.strip()):
                yield password
    for name, flag, value in _SETTING.findall(text) if "=" in text or "--" in text else ():
        if is_secret_input(name or flag, value.strip("\"'")):
            yield value.strip("\"'")
    for _, name, value in leaves(_as_json(text)):
        yield from [value] if is_secret_input(name, value) else secrets_within(value)


def _url_passwords(text: str) -> Iterator[str]:
    """In `://u:a@b/c@d`, the password may be `a` or `a@b/c`, so both count."""
    for match in _URL_PASSWORD.finditer(text):
        if _PLACEHOLDER.search(match[1]):
            continue
        longest = _UP_TO_THE_LAST_AT.match(text, match.start(1))
        if longest and longest.end() > match.end():
            yield longest[0]
            if len(match[1]) < 4:  # by itself it would match all over the text
                continue
        yield match[1]


def parts_of(secret: str) -> Iterator[str]:
    """A secret, and the pieces of it that a program may print by themselves."""
    yield secret
    for part in secrets_within(secret):
        yield from (part, unquote(part))
    for _, name, value in leaves(_as_json(secret)):
        is_plain = _WORD_OR_FILE.fullmatch(value) or value.isdigit() or _is_ordinary(_words(name), value)
        if is_secret_variable(name, value) or not is_plain:
            yield from parts_of(value)


def secrets_of_trials(
    inherited: Mapping[str, str], given: Any, origin: str | None, withheld: Iterable[str]
) -> Iterator[str]:
    """All that a runner knows of. `origin` is the code's real folder, whose `.env` files a trial may load."""
    yield from given["secrets"]
    yield from _secrets_among(inherited)
    yield from _secrets_among(given["env"])
    names = [name for name in withheld if ".env" in Path(name).name.lower()]
    for path in {*Path(origin).glob(".env*"), *(Path(origin, name) for name in names)} if origin else ():
        with suppress(OSError):
            for name, *values in _ASSIGNMENT.findall(path.read_text("utf-8", "replace")):
                yield from _secrets_among({name: "".join(values).strip()})


def _secrets_among(variables: Mapping[str, str]) -> Iterator[str]:
    for name, value in variables.items():
        if is_secret_variable(name, value):
            yield value
        else:
            yield from (form for part in secrets_within(value) for form in (part, unquote(part)))


def leaves(value: Any, path: str = "", name: str = "", depth: int = 0) -> Iterator[tuple[str, str, str]]:
    """The texts and whole numbers of a JSON value, each after its dotted path and its own name."""
    if depth > _DEEPEST:
        return
    if isinstance(value, dict):
        for key, child in value.items():
            if key != "_type":  # the options of a choice go by the parameter's name
                yield from leaves(child, f"{path}.{key}".lstrip("."), name if key == "_value" else str(key), depth + 1)
    elif isinstance(value, (list, tuple)):
        for child in value:
            yield from leaves(child, path, name, depth + 1)
    elif isinstance(value, (str, int)):
        yield path, name, str(value)


def _as_json(text: str) -> Any:
    try:
        return json.loads(text) if text.lstrip()[:1] in ("{", "[") else None
    except (ValueError, RecursionError):
        return None
