"""Parses an HTML report."""

import re
from html.parser import HTMLParser
from pathlib import Path


class ReportPage(HTMLParser):
    """A report file, which must be self-contained and hold no script."""

    def __init__(self, path):
        super().__init__()
        self.tags, self.text = [], ""
        self.source = Path(path).read_text(encoding="utf-8")
        self.feed(self.source)
        assert not {tag for tag, _ in self.tags} & {"script", "img", "link", "iframe", "a"}
        assert not any(re.match("on|src|href", name) for _, attributes in self.tags for name in attributes)
        assert not re.search(r"url\(|@import|https?:|\bnan\b|\binf\b", self.source)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text += data + "\n"

    def find_paths(self, style):
        return [
            attributes for tag, attributes in self.tags if attributes.get("class") == style and tag == "path"
        ]
