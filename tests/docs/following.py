"""A reader who follows a page, and types its examples as they stand."""

import io
import os
import re
import shutil
import sys
import tomllib
from collections import deque
from contextlib import chdir, redirect_stdout
from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

import pytest
from manual import ROOT, blocks, examples

import fedvambn
from fedvambn import cli
from fedvambn_client.reading.mapping import load_mapping
from fedvambn_shared.study import parse_study

DEMO_FILES = ("study.toml", "data.csv", "model.vambn", "virtual.csv")
# The folders of FEDVAMBN_DATA whose files the reader is told to put beside an example.
_PUBLIC_DATA = {"docs/examples/pbcseq": "pbcseq", "docs/examples/cdisc-pilot": "cdisc_pilot01"}


class _Yes(io.StringIO):
    """A terminal at which the reader agrees."""

    def __init__(self):
        super().__init__("y\n")

    def isatty(self):
        return True


class Reader:
    """Starts each block in `folder`. `addresses` replaces the page's made-up ones."""

    def __init__(self, page, folder, demo=None):
        self.folder, self.addresses = folder, {}
        folder.mkdir(exist_ok=True)
        for name in DEMO_FILES if demo else ():
            shutil.copy(demo / name, folder)
        self.left = deque(
            (example, example is block[0]) for block in blocks(page) for example in block
        )
        self._here, self._names, self._study = folder, {}, ""

    def follow(self, *, before=None, through=None):
        """To the end, or to the example with this text. The words of `before` are not run."""
        while self.left:
            example, starts_block = self.left.popleft()
            if starts_block:
                self._here = self.folder
            if not example.runs:
                continue
            if before and before in example.text:
                return example.words
            try:
                with chdir(self._here):
                    getattr(self, f"_{example.kind}")(self._on_loopback(example))
            except Exception as error:
                error.add_note(f"{example.place}: {example.text}")
                raise
            if through and through in example.text:
                return None
        assert not (before or through), f"the page has no {before or through!r} here"

    def _on_loopback(self, example):
        text = example.text
        for made_up, own in self.addresses.items():
            text = text.replace(made_up, own)
        assert not re.search(r"://(?!localhost[:/])", text), "an example must stay on this machine"
        return replace(example, text=text)

    def _shell(self, example):
        match example.words:
            case "cd", path:
                if path in _PUBLIC_DATA:
                    if not (public := os.environ.get("FEDVAMBN_DATA")):
                        pytest.skip("the rest of the page needs FEDVAMBN_DATA")
                    for source in ROOT / path, Path(public, _PUBLIC_DATA[path]):
                        Path(path).mkdir(parents=True, exist_ok=True)
                        for file in source.iterdir():
                            shutil.copyfile(file, Path(path, file.name))
                self._here /= path
            case "cp", source, target:
                shutil.copy(source, target)
            case *words, ">", path:
                with open(path, "w", encoding="utf-8") as file, redirect_stdout(file):
                    _fedvambn(words)
            case words:
                _fedvambn(words)

    def _python(self, example):
        exec(compile(example.text, example.place, "exec"), self._names)

    def _toml(self, example):
        keys = tomllib.loads(example.text)
        if keys.keys() <= fedvambn.Study.model_fields.keys():
            self._study = example.text if "name" in keys else self._study + example.text
            parse_study(tomllib.loads(self._study))
        else:
            dated = keys.keys() & {"day", "date"}  # the demo's study has no windows
            folder = ROOT / "docs/examples/pbcseq" if dated else self.folder
            load_mapping(fedvambn.load_study(folder / "study.toml"), keys)

    def _csv(self, example):
        study = next(each for each in examples("docs/study-file.md") if each.kind == "toml")
        Path("example.csv").write_text(example.text, encoding="utf-8")
        assert fedvambn.check(tomllib.loads(study.text), "example.csv").patients


def _fedvambn(words):
    assert words[0] == "fedvambn"
    with (
        patch.object(sys, "argv", words),
        patch.object(sys, "stdin", _Yes()),
        patch.object(cli.signal, "signal"),
        pytest.raises(SystemExit) as stopped,
    ):
        cli.main()
    assert stopped.value.code == 0
