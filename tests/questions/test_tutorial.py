import re
import shlex
from pathlib import Path

TUTORIAL = Path(__file__).parents[2] / "docs" / "tutorial.md"


def test_the_tutorial_runs_as_it_stands(command, tmp_path, monkeypatch):
    """Its bounds are at least four standard errors, so chance fails it under 1 in 1,000 runs."""
    monkeypatch.chdir(tmp_path)
    names, used = {}, set()
    for language, block in re.findall(r"```(\w+)\n(.*?)```", TUTORIAL.read_text(), re.DOTALL):
        if language == "python":
            exec(block, names)
            continue
        for line in block.replace("\\\n", "").splitlines():
            program, *words = shlex.split(line)
            code, _, errors = command(*words)
            assert (program, code) == ("fedvambn", 0), (line, errors)
            used.add(words[0])
    assert used == {"fit", "sample", "effects", "power", "add-features", "log-likelihood", "export"}
