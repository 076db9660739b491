"""MkDocs' hooks. They add the reference, and a page for each file outside `docs/` that the manual links to."""

import posixpath
import re

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files
from mkdocs.structure.pages import Page

from tools.manual.examples import REPOSITORY, fenced
from tools.manual.reference import PAGES

_LINK = re.compile(r"(?<=\]\()(?![a-z]+:|#)[^)#\s]+")
_AT_THE_TOP = {"README.md": "index.md", "CHANGELOG.md": "changelog.md"}


def on_files(files: Files, config: MkDocsConfig) -> Files:
    pages = {name: (REPOSITORY / source).read_text("utf-8") for source, name in _AT_THE_TOP.items()}
    texts = pages | {file.src_uri: file.content_string for file in files.documentation_pages()}
    for target in {_in_repository(name, link) for name, text in texts.items() for link in _LINK.findall(text)}:
        if _on_site(target).startswith("source/") and (path := REPOSITORY / target).exists():
            shown = sorted(filter(lambda one: one.is_file(), path.iterdir())) if path.is_dir() else [path]
            pages[_on_site(target)] = "\n".join([f"# {target}", *(f"## {one.name}\n\n{fenced(one)}" for one in shown)])
    for name, text in (pages | {name: "\n".join(make()) for name, make in PAGES.items()}).items():
        files.append(File.generated(config, name, content=text))
    return files


def on_page_markdown(markdown: str, page: Page, config: MkDocsConfig, files: Files) -> str:
    name = page.file.src_uri
    if name.startswith("source/"):
        return markdown
    return _LINK.sub(
        lambda link: posixpath.relpath(_on_site(_in_repository(name, link[0])), posixpath.dirname(name) or "."),
        markdown,
    )


def _in_repository(page: str, link: str) -> str:
    folder = "" if page in _AT_THE_TOP.values() else posixpath.dirname(f"docs/{page}")
    return posixpath.normpath(posixpath.join(folder, link))


def _on_site(path: str) -> str:
    is_in_docs = path.startswith("docs/") and not (REPOSITORY / path).is_dir()
    return _AT_THE_TOP.get(path) or (path.removeprefix("docs/") if is_in_docs else f"source/{path}.md")
