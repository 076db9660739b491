"""The pages' HTML. Nothing of a user's is put into markup: the scripts build all of that as text."""

import functools
import json
import re
import zlib
from pathlib import Path

from nni_airflow.web.run_view import RunView

STATIC = Path(__file__).parent / "static"
_SCRIPTS = {
    "sweep": ["common.js", "table.js", "drawer.js", "dialog.js", "steering.js", "charts.js", "sweep.js"],
    "history": ["common.js", "dialog.js", "champion.js", "history.js"],
}
_MODULES = {
    "sweep": ["item_list.js", "run_items.js", "filter.js", "explore.js", "contest.js", "rules.js", "sweep_tab.js"],
    "history": ["item_list.js", "contest.js", "comparison.js", "run_list.js", "history_tab.js"],
}
"""They run after the scripts. Each comes after those that it imports, and the last starts the page."""
_IMPORT = re.compile(r"^import .*\n", re.MULTILINE)
_CHARTS = "vendor/echarts.min.js"


@functools.cache
def static_files() -> dict[str, int]:
    """Each with a checksum, which lets browsers keep it until it changes."""
    paths = (path for path in STATIC.rglob("*") if path.is_file())
    return {path.relative_to(STATIC).as_posix(): zlib.crc32(path.read_bytes()) for path in paths}


def online_page(name: str, *, has_login_cookie: bool) -> str:
    def address(file: str) -> str:
        return f"static/{file}?v={static_files()[file]}"

    scripts = [f'<script defer src="{address(file)}"></script>' for file in _SCRIPTS[name]]
    scripts.append(f'<script type="module" src="{address(_MODULES[name][-1])}"></script>')
    charts = f'<script async id="chart-library" src="{address(_CHARTS)}"></script>'  # the numbers need not wait for it
    login = "" if has_login_cookie else '<meta name="token-login">'
    head = f'<link rel="stylesheet" href="{address("style.css")}">{login}'
    return _page(name, head, "".join([*scripts, charts]))


def offline_page(view: RunView) -> str:
    data = json.dumps(view.snapshot(), separators=(",", ":")).replace("<", "\\u003c")
    policy = "default-src 'none'; script-src 'unsafe-inline'; style-src 'unsafe-inline'"
    style = _text_of("style.css")
    head = f'<meta http-equiv="Content-Security-Policy" content="{policy}"><style>{style}</style>'
    scripts = "".join(f"<script>{_text_of(file)}</script>" for file in (_CHARTS, *_SCRIPTS["sweep"]))
    # A page that is one file can import nothing, so its modules are joined into one.
    modules = "".join(_IMPORT.sub("", _text_of(file)) for file in _MODULES["sweep"])
    scripts += f'<script type="module">{modules}</script>'
    return _page("sweep", head, f'<script type="application/json" id="snapshot">{data}</script>{scripts}')


def _text_of(file: str) -> str:
    return (STATIC / file).read_text(encoding="utf-8")


def _page(name: str, head: str, scripts: str) -> str:
    return (
        '<!doctype html><html lang="en"><head><meta charset="utf-8">'
        f'<meta name="viewport" content="width=device-width, initial-scale=1">'
        f"<title>{name.title()}</title>{head}</head><body><main></main>{scripts}</body></html>"
    )
