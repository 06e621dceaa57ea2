"""MkDocs hooks that bring the changelog and the examples into the site.

The pages link to these by their paths in the repository, so that the links also work where the
Markdown is read as it is. Each such file becomes a page here, and its links are redirected.
"""

import re
from pathlib import Path

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files, InclusionLevel
from mkdocs.structure.pages import Page

ROOT = Path(__file__).parents[2]


def on_files(files: Files, config: MkDocsConfig) -> Files:
    """Add a page for the changelog, and one for each example."""
    changelog = (ROOT / "CHANGELOG.md").read_text("utf-8").replace("](docs/", "](")
    files.append(File.generated(config, "changelog.md", content=changelog))
    for script in sorted(ROOT.glob("examples/*.py")):
        listing = f"# examples/{script.name}\n\n````python\n{script.read_text('utf-8')}````\n"
        path, hidden = f"examples/{script.stem}.md", InclusionLevel.NOT_IN_NAV
        files.append(File.generated(config, path, content=listing, inclusion=hidden))
    return files


def on_page_markdown(markdown: str, page: Page, config: MkDocsConfig, files: Files) -> str:
    """Point the links that leave the folder of the manual at the pages made above."""
    markdown = re.sub(r"\.\./(examples/\w+)\.py\)", r"\1.md)", markdown)
    return markdown.replace("../CHANGELOG.md", "changelog.md")
