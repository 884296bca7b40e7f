"""Make the site's navigation from ordinary lists of links, so that a page of contents also reads well on GitHub."""

import re

from sphinx.application import Sphinx

MARK = "<!-- contents -->"
HEADING = re.compile(r"^## (.*)\n", re.MULTILINE)
ENTRY = re.compile(r"^- \[([^]]+)\]\(([^)#:]+)\.md\)", re.MULTILINE)


def toctree(entries: list[str], caption: str = "") -> str:
    options = [":hidden:", f":caption: {caption}"] if caption else [":hidden:"]
    return "\n".join(["", "```{toctree}", *options, "", *entries, "```", ""])


def add_contents(app: Sphinx, page: str, source: list[str]) -> None:
    """On a marked page, each list item that starts with a link to a page adopts it, under the list's heading."""
    if MARK in source[0].splitlines():
        parts = ["", *HEADING.split(source[0])]
        for heading, text in zip(parts[::2], parts[1::2], strict=True):
            if entries := [f"{title} <{target}>" for title, target in ENTRY.findall(text)]:
                source[0] += toctree(entries, heading)


def setup(app: Sphinx) -> None:
    app.connect("source-read", add_contents)
