from contextlib import contextmanager

from playwright.sync_api import expect, sync_playwright

from tests.support import needs

expect.set_options(timeout=120_000)
HOSTILE = "</script><img src=x onerror=window.hacked=1>"
_FLAGS = ["--disable-background-networking", "--disable-component-update", "--disable-gpu"]


@contextmanager
def browsing(**options):
    """A page, on which a script error of ours fails the test."""
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=needs.program("chromium"), args=_FLAGS)
        page = browser.new_context(viewport={"width": 1500, "height": 1000}, **options).new_page()
        page.set_default_timeout(120_000)
        errors = []
        page.on("pageerror", lambda error: errors.append(error.stack))
        yield page
        browser.close()
    assert not [error for error in errors if "/nni/" in error or "file://" in error]


def open_report(project, page, folder, *flags):
    """Returns its table of trials."""
    project.cli("--output", str(folder / "report.html"), *flags, command="report")
    page.goto((folder / "report.html").as_uri())
    return page.get_by_role("region", name="Trials")
