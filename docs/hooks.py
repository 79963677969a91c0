"""MkDocs hooks, so that the same Markdown reads well in the repository and on the site."""

import re
from pathlib import Path
from typing import Any

import griffe
from mkdocs.structure.files import File, Files

ROOT = Path(__file__).parents[1]
LINKS = {"docs/": "", "README.md": "index.md", "LICENSE": "LICENSE.md"}


def on_files(files: Files, config: Any) -> None:
    """Make pages of the files at the repository's root. The README is the home page."""
    readme, changelog, licence = (
        (ROOT / name).read_text(encoding="utf-8") for name in ("README.md", "CHANGELOG.md", "LICENSE")
    )
    pages = {"index.md": readme, "CHANGELOG.md": changelog, "LICENSE.md": f"```text\n{licence}```"}
    for name, text in pages.items():
        content = re.sub(r"(?<=\]\()(docs/|README\.md|LICENSE)", lambda link: LINKS[link[0]], text)
        files.append(File.generated(config, name, content=content))


def on_page_markdown(markdown: str, **_: Any) -> str:
    """GitHub needs a bar escaped in a table's code, where Python-Markdown would show the backslash."""
    return re.sub(r"(?<!`)`[^`\n]+`", lambda code: code[0].replace(r"\|", "|"), markdown)


class FenceDoctests(griffe.Extension):
    """Show the examples in docstrings as code. Markdown would take `>>>` for a quotation."""

    def on_instance(self, *, obj: griffe.Object, **_: Any) -> None:
        if obj.docstring:
            obj.docstring.value = re.sub(r"(?m)^>>> .*(\n.+)*", r"```pycon\n\g<0>\n```", obj.docstring.value)
