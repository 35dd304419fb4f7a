import logging
import os
import shutil

import pytest

import fedvambn
from deploy.testbed import Testbed


@pytest.fixture(scope="session")
def caddy():
    if not shutil.which(os.environ.get("FEDVAMBN_CADDY") or "caddy"):
        pytest.skip("needs Caddy on PATH, or in FEDVAMBN_CADDY")


@pytest.fixture(scope="session")
def small_trial():
    return fedvambn.simulate(patients=600, modules=3, variables=6, visits=2, sites=3)


@pytest.fixture(scope="session")
def site_tables(small_trial):
    groups = small_trial.table().groupby("site")
    return {label: table for label, (_, table) in zip("abc", groups, strict=True)}


@pytest.fixture
def bed(tmp_path, site_tables):
    with Testbed(tmp_path, site_tables, cap=3) as testbed:
        yield testbed


@pytest.fixture
def log(caplog):
    caplog.set_level(logging.INFO, "fedvambn_client")
    caplog.set_level(logging.INFO, "fedvambn_server")
    return caplog
