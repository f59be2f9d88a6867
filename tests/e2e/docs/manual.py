"""The manual's pages, as blocks of code and the prose around them."""

import re
from dataclasses import dataclass
from pathlib import Path

from harness import ROOT

FENCE = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
WHOLE_POLICY = "# policy.yaml\n"


@dataclass(frozen=True)
class Page:
    path: Path

    def __str__(self):
        return str(self.path.relative_to(ROOT))

    @property
    def prose(self):
        return FENCE.sub("", self.path.read_text())

    @property
    def spans(self):
        """What stands between backticks in the prose."""
        return [" ".join(span.split()) for span in re.findall("`([^`]+)`", self.prose)]

    def blocks(self, *languages):
        return [text for language, text in FENCE.findall(self.path.read_text()) if language in languages]

    def commands(self, language, folder):
        """Each command of those blocks, with the lines shown under it.

        Meanwhile `folder` has the policy.yaml that a reader would have saved last, at first the README's.
        """
        (folder / "policy.yaml").write_text(README.blocks("yaml")[0])
        for kind, text in FENCE.findall(self.path.read_text()):
            if text.startswith(WHOLE_POLICY):
                (folder / "policy.yaml").write_text(text)
            elif kind == language:
                yield from split(language, text)


def split(language, block):
    block = re.sub(r"\\\n +", "", block)
    steps = re.split(r"^\$ ", block, flags=re.MULTILINE) if language == "console" else block.splitlines()
    return [(lines[0], lines[1:]) for lines in map(str.splitlines, steps) if lines]


README = Page(ROOT / "README.md")
OTHERS = ["CHANGELOG.md", "docs/**/*.md", "examples/**/README.md"]
PAGES = [README, *(Page(file) for pattern in OTHERS for file in sorted(ROOT.glob(pattern)))]


def pages_with(language):
    return [page for page in PAGES if page.blocks(language)]
