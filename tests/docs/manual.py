"""The manual's pages, and the examples in them."""

import re
import shlex
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from markdown_it import MarkdownIt

ROOT = Path(__file__).parents[2]
PAGES = sorted(
    path.relative_to(ROOT).as_posix() for path in [*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")]
)

_KINDS = {"": "shell", "sh": "shell", "python": "python", "toml": "toml", "csv": "csv"}
_SYNOPSIS = re.compile(r" \[-|\b(MODEL|STUDY|DICTIONARY)\b")


@dataclass(frozen=True)
class Example:
    """A block, or one command of a shell block."""

    place: str
    kind: str
    text: str

    @property
    def words(self):
        return shlex.split(self.text, comments=True)

    @property
    def runs(self):
        if self.kind != "shell":
            return True
        return self.words[0] in ("fedvambn", "cd", "cp") and not (
            _SYNOPSIS.search(self.text) or "deploy/" in self.text
        )


@cache
def tokens(page):
    return MarkdownIt().enable("table").parse((ROOT / page).read_text(encoding="utf-8"))


def inline(page, *types):
    return [c for token in tokens(page) for c in token.children or () if c.type in types]


def spans(page):
    """The code within sentences and tables."""
    return [span.content for span in inline(page, "code_inline")]


def blocks(page):
    """For each code block, its examples."""
    for token in tokens(page):
        if token.type not in ("fence", "code_block") or token.info == "text":
            continue
        place = f"{page}:{token.map[0] + 1}"
        assert token.info in _KINDS, f"{place}: no test knows what to do with {token.info!r}"
        if _KINDS[token.info] == "shell":
            lines = map(str.strip, token.content.replace("\\\n", " ").splitlines())
            yield [Example(place, "shell", line) for line in lines if line and line[0] != "#"]
        else:
            yield [Example(place, _KINDS[token.info], token.content)]


def examples(page):
    return [example for block in blocks(page) for example in block]
