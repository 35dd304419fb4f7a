"""Runs a command for as long as standard input stays open, and prints its process id.

A coordinator that is killed cannot stop its servers, but its end of the pipe closes. This file is
run as a script and imports nothing of ours.
"""

import os
import subprocess
import sys
import threading


def main() -> None:
    child = subprocess.Popen(sys.argv[1:], stdin=subprocess.DEVNULL, stdout=sys.stderr)

    def end_with_parent() -> None:
        os.read(sys.stdin.fileno(), 1)
        child.kill()  # neither server holds anything worth saving

    threading.Thread(target=end_with_parent, daemon=True).start()
    print(child.pid, flush=True)
    sys.exit(child.wait())


if __name__ == "__main__":
    main()
