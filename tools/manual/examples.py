"""Copies the examples into the manual, so that the pages are whole as plain files. `make format` runs it."""

import re
from pathlib import Path

REPOSITORY = Path(__file__).parents[2]
_EXAMPLE = re.compile(r"^(<!-- example: (\S+) -->\n)```.*?^```\n", re.M | re.S)
_LANGUAGES = {".py": "python", ".yml": "yaml", ".yaml": "yaml"}


def fenced(path: Path) -> str:
    return f"```{_LANGUAGES.get(path.suffix, '')}\n{path.read_text('utf-8')}```\n"


def outdated_pages() -> dict[Path, str]:
    """Each with the text that it should have."""
    pages = {page: page.read_text("utf-8") for page in (REPOSITORY / "README.md", *REPOSITORY.glob("docs/*.md"))}
    filled = {page: _EXAMPLE.sub(lambda m: m[1] + fenced(REPOSITORY / m[2]), text) for page, text in pages.items()}
    return {page: text for page, text in filled.items() if text != pages[page]}


if __name__ == "__main__":
    for page, text in outdated_pages().items():
        page.write_text(text, "utf-8")
