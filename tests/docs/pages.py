"""The README and the pages of the manual, split into prose and fenced blocks."""

import dataclasses
import re

from support.harness import ROOT

FENCE = re.compile(r"^( *)(`{3,}|~{3,})([^\n]*)\n(.*?)^ *\2 *$", re.M | re.S)


@dataclasses.dataclass
class Block:
    page: str
    line: int
    language: str
    text: str
    output: str = None  # the text of an `output` block that comes next

    def __str__(self):
        return f"{self.page}:{self.line}"


class Page:
    def __init__(self, path, text=None):
        self.path, self.name = path, path.name
        self.text = path.read_text() if text is None else text
        self.prose = FENCE.sub("", self.text)
        self.blocks = [Block(self.name, self.text.count("\n", 0, fence.start()) + 1,
                             fence[3].strip(), fence[4]) for fence in FENCE.finditer(self.text)]
        for block, following in zip(self.blocks, self.blocks[1:]):
            if following.language == "output":
                block.output = following.text
        self.spans = [" ".join(span.split()) for span in re.findall(r"`([^`]+)`", self.prose)]

    def __str__(self):
        return self.name


README = Page(ROOT / "README.md")
PAGES = [README, *map(Page, sorted(ROOT.glob("docs/*.md")))]


def made_up(text):
    """A page that is not in the manual, for showing that a check can fail."""
    return Page(ROOT / "docs/made-up.md", text)
