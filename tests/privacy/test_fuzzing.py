import json
import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.skipif(sys.platform != "linux", reason="the cap on memory needs Linux")
def test_what_others_send_is_used_or_refused_within_the_caps():
    script = Path(__file__).with_name("fuzzing.py")
    run = subprocess.run([sys.executable, script, "120", "0"], capture_output=True, text=True)
    assert run.returncode == 0, run.stderr[-3000:]
    counts = json.loads(run.stdout)
    assert len(counts) == 7
    assert all(count["used"] and count["refused"] for count in counts.values())
