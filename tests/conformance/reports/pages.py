"""Reads HTML pages, with a parser or with Chromium."""

import json
import os
import shutil
import subprocess
from html.parser import HTMLParser

import pytest

_CHROMIUM_FLAGS = [
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--allow-file-access-from-files",
    *(["--no-sandbox"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []),
]
# The page's content security policy forbids scripts, so a parent frame inspects it.
_FRAME_HTML = """<body><iframe src="page.html" width="360" onload="
  const page = this.contentDocument;
  page.querySelectorAll('details').forEach(element => element.open = true);
  document.body.textContent = JSON.stringify({
    title: page.title,
    text: page.body.innerText,
    tags: [...page.querySelectorAll('*')].map(element => element.localName),
    overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth,
  });
"></iframe></body>"""


class ParsedPage(HTMLParser):
    def __init__(self, source):
        super().__init__()
        self.tags = []
        self.attributes = []
        self.text = ""
        self.feed(source)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.attributes += attributes

    def handle_data(self, data):
        if self.lasttag != "style":
            self.text += data


def inspect_in_narrow_browser(source, directory):
    """Return the page's title, text, tags and horizontal overflow at 360 px, with all details expanded."""
    chromium = shutil.which("chromium") or pytest.skip("needs chromium on PATH")
    (directory / "page.html").write_text(source, "utf-8")
    (directory / "frame.html").write_text(_FRAME_HTML, "utf-8")
    command = [chromium, *_CHROMIUM_FLAGS, f"--user-data-dir={directory / 'profile'}", "--dump-dom"]
    completed_process = subprocess.run(
        [*command, (directory / "frame.html").as_uri()], capture_output=True, timeout=180
    )
    return json.loads(ParsedPage(completed_process.stdout.decode()).text)
