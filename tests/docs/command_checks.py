"""What can be known of a command without running it. Each check raises if it is wrong."""

import argparse
import ast
import os
import re
import runpy
import shlex
import sys
import tomllib
from functools import cache
from pathlib import Path
from unittest.mock import patch

import pytest
import typer.main
import yaml
from manual import ROOT

from fedvambn.cli import app

READING = "--map --missing --clip --decimal --encoding"
FEDVAMBN = typer.main.get_command(app)


def flags_of(command):
    return {
        flag: parameter
        for parameter in command.params
        for flag in (*parameter.opts, *parameter.secondary_opts)
        if flag.startswith("-")
    }


def commands(command=FEDVAMBN):
    yield command
    for each in getattr(command, "commands", {}).values():
        yield from commands(each)


def shown(words):
    """The command that these words after `fedvambn` name, and the parameters that they show."""
    command, words = FEDVAMBN, list(words)
    while hasattr(command, "commands") and words and words[0][0].isalpha():
        name = words.pop(0)
        assert name in command.commands, f"there is no command {name}"
        command = command.commands[name]
    flags, line = flags_of(command), " ".join(words).replace("READING", READING)
    named = set(re.findall(r"(?<![\w-])--?[a-z][\w-]*", line)) - {"--help"}
    assert named <= flags.keys(), f"{command.name} has no {named - flags.keys()}"
    for flag, default in re.findall(r"\[(--[\w-]+) (\d[\d.e-]*)\]", line):
        assert flags[flag].default == float(default), f"{flag} has another default"
    return command, {flags[flag] for flag in named}


def check(words, settings):
    """`settings` holds the variables that earlier lines of the page exported."""
    own = {}
    while re.match(r"[A-Z_]+=", words[0]):
        own.update([words[0].split("=", 1)])
        words = words[1:]
    for path in re.findall(r"(?<![\w/])(?:deploy|tests|docs)/[\w./-]*", " ".join(words)):
        assert (ROOT / path).exists(), f"there is no {path}"
    match Path(words[0]).name or words[0], *words[1:]:
        case "fedvambn", *rest:
            shown(rest)
        case ("python" | "python3", "-m", "pytest" | "venv", *_) | ("pytest", *_):
            pass
        case "python", script, *rest:
            _script(ROOT / script, rest, own)
        case "make", *rest:
            makefile = (ROOT / "Makefile").read_text()
            for name, is_setting, _ in (word.partition("=") for word in rest):
                assert (f"$({name})" if is_setting else f"\n{name}:") in makefile, f"no {name}"
        case "pip", "install", *rest:
            _pip(rest)
        case "export", *rest:
            settings.update(word.split("=", 1) for word in rest)
        case "docker", "compose", *rest:
            _compose(rest, settings)
        case "systemctl", *_, unit:
            text = (ROOT / "deploy" / "systemd" / f"{unit}.service").read_text()
            check(shlex.split(re.search("ExecStart=(.*)", text)[1]), settings)
        case "sudo", "-u", user, *rest:
            assert f"u {user} " in (ROOT / "deploy/systemd/fedvambn.sysusers").read_text()
            check(rest, settings)
        case ("run",):
            assert os.access(ROOT / words[0], os.X_OK), f"cannot run {words[0]}"
        case "." | "cd" | "cp" | "install" | "ln" | "systemd-sysusers", *_:
            pass
        case _:
            pytest.fail("no test knows what to do with this command")


def _pip(words):
    *options, target = words
    assert options in ([], ["--constraint", "constraints.txt"])
    clone = re.fullmatch(r"\.(?:\[(.+)\])?", target)
    assert clone, "install from the clone: on an index, the name could be a stranger's"
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    assert not clone[1] or set(clone[1].split(",")) <= project["optional-dependencies"].keys()


def _compose(words, settings):
    text = (ROOT / settings["COMPOSE_FILE"]).read_text()
    assert set(re.findall(r"\$\{(\w+)", text)) <= settings.keys()
    action, *rest = words
    assert action in ("build", "cp", "run", "up")
    while rest and rest[0] in ("--detach", "--rm", "--service-ports"):
        rest.pop(0)
    if rest:
        service = yaml.safe_load(text)["services"][rest[0].partition(":")[0]]
        shown(rest[1:] if action == "run" else service.get("command", []))


class _Parsed(Exception):
    pass


def _script(path, words, settings):
    source = path.read_text()
    for name in settings.keys() - {"OMP_NUM_THREADS", "PYTHONPATH"}:
        assert f'"{name}"' in source, f"{path.name} does not read {name}"
    if "argparse" not in source:
        usages = re.findall(rf"{path.name}((?: \S+)*)", ast.get_docstring(ast.parse(source)))
        line = "".join(f" {word}" for word in words)
        assert any(re.fullmatch(_pattern(usage), line) for usage in usages), f"usage: {usages}"
        return

    def parse_and_stop(parser, *_):
        assert not parser.parse_known_args(words)[1], f"{path.name} does not take these words"
        raise _Parsed

    with (
        patch.object(argparse.ArgumentParser, "parse_args", parse_and_stop),
        patch.object(sys, "path", [str(path.parent), *sys.path]),
        patch.dict(os.environ),
        pytest.raises(_Parsed),
    ):
        runpy.run_path(str(path), run_name="__main__")


def _pattern(usage):
    """For a usage such as ` PYTHON [STUDY ...]`, or ` [a|b]`."""
    pattern = ""
    for part in re.findall(r"\[.*?\]|\S+", usage):
        word = part.strip("[]. ")
        pattern += "( [^-\\s]\\S*)" if word[0].isupper() else f"( ({word}))"
        optional = part[0] == "["
        pattern += ("*" if optional else "+") if "..." in part else "?" * optional
    return pattern


@cache
def every_flag():
    """Of fedvambn, and of the benchmarks."""
    scripts = "".join(path.read_text() for path in ROOT.glob("benchmarks/*.py"))
    own = {flag for command in commands() for flag in flags_of(command)}
    return {"--help", *own, *re.findall(r'"(--[\w-]+)"', scripts)}
