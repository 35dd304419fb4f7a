"""Publishing a model, serving it, and loading it from its address."""

import json
import shutil
import threading
from contextlib import contextmanager
from datetime import timedelta

import httpx
import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

import fedvambn
from deploy.testbed import wait_for
from fedvambn import FedvambnError, coordinator, site
from fedvambn_server.operation import certificates
from fedvambn_server.operation.processes import free_port
from fedvambn_shared.deployment.cards import trust
from fedvambn_shared.deployment.seal import Seal


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    trial = fedvambn.simulate(patients=200, modules=3, variables=3, visits=0)
    study = trial.study.model_copy(update={"name": "<script>alert(1)</script>"})
    folder = tmp_path_factory.mktemp("models")
    for name, budget in ("one", {"epsilon": 1}), ("two", {"epsilon": 2}), ("open", {}):
        fedvambn.fit(study, trial.table(), no_privacy=not budget, out=folder / name, **budget)
    return folder


@pytest.fixture
def hub(tmp_path, monkeypatch):
    address = f"https://127.0.0.1:{free_port()}"
    coordinator.init(tmp_path / "hub", name="Hub", address=address, catalogue=f"{address}/models")
    monkeypatch.setenv("FEDVAMBN_CA", str(tmp_path / "hub" / "ca.pem"))
    monkeypatch.setenv("FEDVAMBN_CACHE", str(tmp_path / "cache"))
    return tmp_path / "hub"


@pytest.fixture
def serving(caddy, log):
    @contextmanager
    def serve(folder):
        stop = threading.Event()
        thread = threading.Thread(target=coordinator.serve, args=[folder, stop])
        log.clear()
        thread.start()
        try:
            wait_for(lambda: "catalogue is at" in log.text or not thread.is_alive(), "no catalogue")
            yield
        finally:
            stop.set()
            thread.join()

    return serve


@pytest.fixture
def entry(hub, models, serving):
    with serving(hub):
        yield coordinator.publish(hub, models / "one", name="one")


def test_a_model_loads_from_each_form_of_its_address(entry, models):
    expected = fedvambn.load(models / "one").sample(20, seed=1)
    file, done = f"{entry.address}model.vambn", []
    fedvambn.load(file, lambda stage, share: done.append(share))
    assert done[-1] == 1
    for address in file, entry.address, entry.link, f"{file}#signer={entry.seal.signer}":
        assert fedvambn.load(address).sample(20, seed=1).equals(expected)


def test_a_cached_model_needs_no_server_and_is_verified_again(hub, models, serving):
    entry = coordinator.publish(hub, models / "one")
    with serving(hub):
        fedvambn.load(entry.link)
    assert fedvambn.load(entry.link).inspect()["epsilon"] == 1
    (cached,) = (hub.parent / "cache" / "models").iterdir()
    shutil.copyfile(models / "two", cached)
    with pytest.raises(FedvambnError, match="Cannot reach"):
        fedvambn.load(entry.link)


@pytest.mark.parametrize("change", [lambda b: b[:-1], lambda b: b + b"x", lambda b: b[::-1]])
def test_a_tampered_download_is_refused(entry, hub, change):
    file = hub / "catalogue" / "one" / "model.vambn"
    file.write_bytes(change(file.read_bytes()))
    for address in entry.address, entry.link:
        with pytest.raises(FedvambnError, match="tampered with"):
            fedvambn.load(address)
    assert list((hub.parent / "cache" / "models").iterdir()) == []


def test_a_tampered_signature_is_refused(entry, hub, models):
    folder = hub / "catalogue" / "one"
    fedvambn.load(entry.address)
    other = coordinator.publish(hub, models / "two", name="two").seal
    shutil.copyfile(models / "two", folder / "model.vambn")
    for seal, words in [
        (entry.seal.model_copy(update={"sha256": other.sha256}), "not valid"),
        (other, "not valid for that address"),
        (Seal.sign(Ed25519PrivateKey.generate(), "one", models / "two"), "signed this catalogue"),
    ]:
        seal.write(folder / "model.vambn.sig")
        with pytest.raises(FedvambnError, match=words):
            fedvambn.load(entry.address)
    with pytest.raises(FedvambnError, match="which you named"):
        fedvambn.load(f"{entry.address}#signer={entry.seal.signer}")
    (folder / "model.vambn.sig").unlink()
    with pytest.raises(FedvambnError, match="no signed model"):
        fedvambn.load(entry.address)


def test_an_unsafe_address_is_refused(entry, monkeypatch):
    with pytest.raises(FedvambnError, match="Use https"):
        fedvambn.load(entry.address.replace("https", "http"))
    with pytest.raises(FedvambnError, match="64 hexadecimal digits"):
        fedvambn.load(entry.link[:-1])
    monkeypatch.delenv("FEDVAMBN_CA")
    with pytest.raises(FedvambnError, match=r"not trusted.*FEDVAMBN_CA"):
        fedvambn.load(entry.link)


def test_the_catalogue_is_read_only_and_keeps_text_as_text(entry, hub):
    with httpx.Client(verify=trust((hub / "ca.pem").read_text())) as client:
        page, index = client.get(entry.address).text, client.get(f"{entry.address}../").text
        assert client.put(f"{entry.address}model.vambn").status_code == 403
        outside = {"target": b"/models/../identity.key"}
        assert client.get(entry.address, extensions=outside).status_code == 404
    assert entry.link in page
    assert "Epsilon 1," in page
    for text in page, index:
        assert "&lt;script&gt;" in text
        assert "<script>" not in text


def test_a_model_without_privacy_cannot_be_published(hub, models):
    with pytest.raises(FedvambnError, match="without privacy"):
        coordinator.publish(hub, models / "open")
    assert list(hub.rglob("model.vambn")) == []


def test_a_published_name_keeps_its_file(hub, models):
    first = coordinator.publish(hub, models / "one", name="trial")
    with pytest.raises(FedvambnError, match="Another model is published"):
        coordinator.publish(hub, models / "two", name="trial")
    with pytest.raises(FedvambnError, match="cannot be part of an address"):
        coordinator.publish(hub, models / "two", name="../trial")
    assert coordinator.publish(hub, models / "one", name="trial", title="New").link == first.link
    assert json.loads((hub / "catalogue" / "trial" / "entry.json").read_text())["title"] == "New"


def test_an_expired_certificate_is_named(hub, models, serving, monkeypatch, tmp_path, log):
    monkeypatch.setattr(certificates, "_SERVER_LIFE", timedelta(hours=-1))
    entry = coordinator.publish(hub, models / "one")
    card = hub / "coordinator.card"
    site.init(tmp_path / "a", name="a", cohort="a", cap=1, data="a.csv", coordinator=card)
    with serving(hub):
        with pytest.raises(FedvambnError, match="has expired"):
            fedvambn.load(entry.link)
        stop = threading.Event()
        monkeypatch.setattr(stop, "wait", lambda _: stop.set())  # one attempt
        site.run(tmp_path / "a", stop)
    assert "has expired. Ask its operator to renew it" in log.text


def test_a_given_certificate_is_checked_and_used(models, serving, monkeypatch, tmp_path):
    authority = certificates.Authority.create()
    (tmp_path / "ca.pem").write_text(authority.pem)
    authority.issue("localhost", tmp_path / "good")
    authority.issue("example.org", tmp_path / "elsewhere")
    monkeypatch.setattr(certificates, "_SERVER_LIFE", timedelta(hours=-1))
    authority.issue("localhost", tmp_path / "old")

    def init(certificate, key):
        address = f"https://localhost:{free_port()}"
        files = {"certificate": tmp_path / f"{certificate}.pem", "key": tmp_path / f"{key}.key"}
        return coordinator.init(
            tmp_path / "hub", name="Hub", address=address, catalogue=address, ca=ca, **files
        )

    ca = tmp_path / "ca.pem"
    for certificate, key, words in [
        ("old", "old", "expired on"),
        ("elsewhere", "elsewhere", "not for localhost"),
        ("good", "old", "is not the key"),
    ]:
        with pytest.raises(FedvambnError, match=words):
            init(certificate, key)
    assert init("good", "good").ca == authority.pem
    monkeypatch.setenv("FEDVAMBN_CA", str(ca))
    monkeypatch.setenv("FEDVAMBN_CACHE", str(tmp_path / "cache"))
    with serving(tmp_path / "hub"):
        assert fedvambn.load(coordinator.publish(tmp_path / "hub", models / "one").link).private
