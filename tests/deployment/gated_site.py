"""`fedvambn`, but a site stops at chosen moments so that a test can strike exactly then.

`gates/schedule.json` maps rounds to moments. At one, the site creates `gates/held-ROUND`, and goes
on once there is a `gates/go-ROUND`. It prints all that it sends.
"""

import json
import time
from pathlib import Path

from fedvambn.cli import main
from fedvambn_client import app
from fedvambn_client.operation import fleet
from fedvambn_shared import flower

GATES = Path("gates")
SCHEDULE = json.loads((GATES / "schedule.json").read_text())
release, send, transmit = app.release, fleet.Connection.send, fleet._Client._send
answering = None


def gate(moment):
    held = GATES / f"held-{answering}"
    if SCHEDULE.get(str(answering)) != moment or held.exists():
        return False
    held.touch()
    while not (GATES / f"go-{answering}").exists():
        time.sleep(0.02)
    return True


def gated_release(request, digest, approval, cohort, *rest):
    global answering
    answering = request.round
    print(f"patients: {len(cohort)}", flush=True)
    gate("before")
    if gate("raise"):
        raise ValueError((GATES / "marker").read_text())
    return release(request, digest, approval, cohort, *rest)


def gated_send(connection, reply):
    gate("during")
    send(connection, reply)
    gate("after")


def copied(client, context, **options):
    request = context.request
    print("sent:", ascii((str(request.url), request.headers.raw, request.content)), flush=True)
    return transmit(client, context, **options)


if __name__ == "__main__":
    app.release, fleet.Connection.send, fleet._Client._send = gated_release, gated_send, copied
    if (GATES / "newer").exists():
        flower.PROTOCOL_VERSION = "newer"
    main()
