"""Holds the pages to the real command line and files, without running their examples."""

import re
import shlex
from itertools import pairwise
from urllib.parse import urlsplit

import pytest
from command_checks import FEDVAMBN, READING, check, commands, every_flag, flags_of, shown
from manual import PAGES, ROOT, examples, inline, spans, tokens

_PROGRAM = re.compile(r"([A-Z_]+=\S+ )*(fedvambn|make|pip|pytest|python|systemctl|docker compose) ")


def command_lines(page):
    for example in examples(page):
        if example.kind == "shell":
            yield example.words
    for span in spans(page):
        if _PROGRAM.match(span):
            yield shlex.split(span)
        elif span.split()[0] in FEDVAMBN.commands:
            yield ["fedvambn", *shlex.split(span)]


@pytest.mark.parametrize("page", PAGES)
def test_each_command_is_known_and_has_its_flags_and_files(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    settings = {}
    for words in command_lines(page):
        print(shlex.join(words))  # the last one shown is the one that failed
        check(words, settings)
    flags = {span.split()[0] for span in spans(page) if re.match(r"--\w", span)}
    assert flags <= every_flag()


@pytest.mark.parametrize(
    "line",
    [
        "curl localhost",
        "fedvambn smaple MODEL",
        "fedvambn site status [--out FILE]",
        "fedvambn demo [--epsilon 99]",
        "make nothing",
        "pip install fedvambn",
        "pip install .[nothing]",
        "python benchmarks/nothing.py",
        "python benchmarks/calibration.py nothing",
        "python benchmarks/fidelity.py STUDIES --nothing",
        "docker compose up nothing",
        "systemctl start nothing",
    ],
)
def test_a_wrong_line_is_caught(line):
    settings = {"COMPOSE_FILE": "deploy/site.compose.yaml", "FEDVAMBN_FILES": "."}
    with pytest.raises((AssertionError, FileNotFoundError, KeyError, pytest.fail.Exception)):
        check(line.split(), settings)


def test_each_command_and_flag_is_shown_somewhere():
    lines = (words for page in PAGES for words in command_lines(page))
    seen = {}
    for command, parameters in (shown(words[1:]) for words in lines if words[0] == "fedvambn"):
        seen.setdefault(command, set()).update(parameters)
    missing = [
        f"{command.name} {flag}"
        for command in commands()
        for flag, parameter in flags_of(command).items()
        if parameter not in seen.get(command, ())
    ]
    missing += [c.name for c in commands() if c not in seen and not hasattr(c, "commands")]
    assert not missing, "add these to docs/commands.md"
    assert set(READING.split()) <= {span.split()[0] for span in spans("docs/data-files.md")}


def anchors(page):
    titles = (text for mark, text in pairwise(tokens(page)) if mark.type == "heading_open")
    return {re.sub(r"[^\w -]", "", title.content.lower()).replace(" ", "-") for title in titles}


@pytest.mark.parametrize("page", PAGES)
def test_each_link_leads_somewhere(page):
    for token in inline(page, "link_open", "image"):
        link = urlsplit(token.attrs.get("href") or token.attrs["src"])
        if link.scheme:
            continue
        target = ((ROOT / page).parent / link.path).resolve() if link.path else ROOT / page
        assert target.exists(), link.geturl()
        assert not link.fragment or link.fragment in anchors(target), link.geturl()
