"""Caddy, the only process that faces the network: the SuperLink's shield, or a file server."""

import json
import os
import shutil
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from fedvambn_server.operation.folder import CoordinatorFolder, host_of
from fedvambn_server.operation.processes import Server, started
from fedvambn_shared.deployment.documents import write_file
from fedvambn_shared.errors import FedvambnError
from fedvambn_shared.privacy.messages import MAX_ENTRIES

# All that a site needs. The SuperLink's port also serves a control API that asks for no login.
_FLEET_CALLS = (
    *("activate-node", "deactivate-node", "send-node-heartbeat"),
    *("pull-messages", "push-messages"),
)
_LOOPBACK = {"localhost": "127.0.0.1", "127.0.0.1": "127.0.0.1", "::1": "::1"}
_PAGE_HEADERS = {
    "Content-Security-Policy": ["default-src 'none'; style-src 'unsafe-inline'"],
    "X-Content-Type-Options": ["nosniff"],
}


def find_caddy(folder: CoordinatorFolder) -> str:
    named = folder.settings.caddy or os.environ.get("FEDVAMBN_CADDY") or "caddy"
    if (found := shutil.which(named)) is None:
        raise FedvambnError(
            f"Cannot find the web server Caddy as {named!r}. Install it (`apt install caddy`, or "
            "`conda install -c conda-forge caddy`), or give its path as `caddy` in "
            "coordinator.toml or in FEDVAMBN_CADDY."
        )
    return os.path.abspath(found)


def proxy(
    folder: CoordinatorFolder, scratch: Path, link: str, link_ca: str
) -> AbstractContextManager[Server]:
    """`link` is the SuperLink's host and port, and `link_ca` its authority's file in `scratch`."""
    forward = {
        "handler": "reverse_proxy",
        "upstreams": [{"dial": link}],
        "headers": {"request": {"set": {"Host": [link]}}},
        "transport": {
            "protocol": "http",
            "tls": {"root_ca_pem_files": [link_ca]},
            "keep_alive": {"idle_timeout": "3s"},  # the link hangs up after 5
        },
    }
    routes = [
        {
            "match": [{"method": ["POST"], "path": [path]}],
            "handle": [
                # Caddy matches a tidied path. Pass on that one, not what the caller wrote.
                {"handler": "rewrite", "uri": f"{path}?"},
                {"handler": "request_body", "max_size": 8 * MAX_ENTRIES + 2**16},
                forward,
            ],
        }
        for path in (f"/v1/fleet/{call}" for call in _FLEET_CALLS)
    ]
    return _caddy("proxy", folder, scratch, folder.settings.address, folder.settings.port, routes)


def file_server(folder: CoordinatorFolder, scratch: Path) -> AbstractContextManager[Server]:
    (scratch / "files").symlink_to(folder.catalogue.absolute())
    address, port = folder.settings.catalogue, folder.settings.catalogue_port
    handlers = [
        {"handler": "rewrite", "strip_path_prefix": urlsplit(address).path},
        {"handler": "headers", "response": {"set": _PAGE_HEADERS}},
        {"handler": "file_server", "root": "files", "hide": [".*"]},
    ]
    routes = [{"match": [{"method": ["GET", "HEAD"]}], "handle": handlers}]
    return _caddy("catalogue", folder, scratch, address, port, routes)


@contextmanager
def _caddy(
    name: str,
    folder: CoordinatorFolder,
    scratch: Path,
    address: str,
    port: int | None,
    routes: list[dict[str, Any]],
) -> Iterator[Server]:
    host = str(folder.settings.listen or _LOOPBACK.get(host_of(address), ""))
    port = port or urlsplit(address).port or 443
    folder.certify(address, scratch / "public")
    server = {
        "listen": [f"[{host}]:{port}" if ":" in host else f"{host}:{port}"],
        "protocols": ["h1", "h2"],
        "read_header_timeout": "30s",
        "automatic_https": {"disable": True},
        "tls_connection_policies": [{"certificate_selection": {"any_tag": ["public"]}}],
        "routes": [*routes, {"handle": [{"handler": "static_response", "status_code": 403}]}],
    }
    certificate = {"certificate": "public.pem", "key": "public.key", "tags": ["public"]}
    config = {
        "admin": {"disabled": True, "config": {"persist": False}},
        "storage": {"module": "file_system", "root": "caddy"},
        "apps": {
            "tls": {"certificates": {"load_files": [certificate]}, "disable_ocsp_stapling": True},
            "http": {"servers": {name: server}},
        },
    }
    write_file(scratch / "caddy.json", json.dumps(config, indent=1).encode())
    command = [find_caddy(folder), "run", "--config", "caddy.json"]
    home = dict.fromkeys(("XDG_DATA_HOME", "XDG_CONFIG_HOME"), str(scratch.absolute()))
    log = folder.path / "logs" / f"{name}.log"
    with started(name, command, home, (host, port), scratch, log) as running:
        yield running
