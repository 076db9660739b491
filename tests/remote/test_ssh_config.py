"""Hosts as `ssh NAME` reaches them, through real sshds."""

import getpass
import subprocess
from contextlib import nullcontext

import pytest

from nni_airflow.platforms.remote.config import Login
from nni_airflow.platforms.remote.connecting import connect
from tests.support.hosts import bare_host, remote


@pytest.fixture
def ssh(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    (folder := tmp_path / ".ssh").mkdir()
    return folder


def keygen(*arguments):
    subprocess.run(["ssh-keygen", "-q", *map(str, arguments)], check=True)


def entry(name, host, *more):
    lines = ["HostName 127.0.0.1", f"Port {host.link.port}", f"User {getpass.getuser()}", f'IdentityFile "{host.key}"']
    return "\n  ".join([f"Host {name}", *lines, *more]) + "\n"


def known(host):
    return f"[127.0.0.1]:{host.link.port} {host.host_key}\n"


@pytest.mark.oldest
def test_a_name_of_the_config_is_reached_through_its_bastion(project, host, ssh, tmp_path):
    with bare_host(tmp_path / "bastion") as bastion:
        (ssh / "hosts").write_text(entry("gate", bastion) + entry("gpu", host, "ProxyJump gate"))
        (ssh / "config").write_text(f"Include {ssh}/hosts\nUserKnownHostsFile {ssh}/known_hosts\n")
        (ssh / "known_hosts").write_text(known(host))
        project.write(trainingService=remote({"host": "gpu"}))
        assert "jump host or proxy: Host key verification failed" in project.run(code=1)["reason"]
        (ssh / "known_hosts").write_text(known(host) + known(bastion))
        keygen("-H", "-f", ssh / "known_hosts")
        assert project.run("--resume")["trials"]["SUCCEEDED"] == 3
        assert "Accepted publickey" in (bastion.folder / "log").read_text()


def test_what_is_given_goes_before_the_config(host, ssh):
    (ssh / "config").write_text("Host *\n  User nobody\n  Port 1\n  IdentityFile /nowhere\n")
    (ssh / "known_hosts").write_text(known(host))
    keys = {"host": "127.0.0.1", "user": getpass.getuser(), "port": host.link.port, "sshKeyFile": str(host.key)}
    with connect(Login.model_validate(keys)) as client:
        assert client.get_transport().is_authenticated()


@pytest.mark.oldest
@pytest.mark.parametrize(
    ("kind", "signing", "line", "words"),
    [
        ("ed25519", "-h -n 127.0.0.1", "@cert-authority [127.0.0.?]:* {ca}", None),
        ("rsa", "-h -n other,127.0.0.1", "@cert-authority * {ca}", None),
        ("ed25519", "-h -n other", "@cert-authority * {ca}", "only for other"),
        ("ed25519", "-h -V 20200101:20200102", "@cert-authority * {ca}", "has expired"),
        ("ed25519", "-h", "@cert-authority *,!*127.0.0.1* {ca}", "is not known"),
        ("ed25519", "-h", "@cert-authority * {key}", "is not known"),
        ("ed25519", "-h", "@cert-authority * {ca}\n@revoked * {key}", "is revoked"),
        ("ed25519", "-h", "@cert-authority * {ca}\n@revoked * {key-cert}", "is revoked"),
        ("ed25519", "-h -n 127.0.0.1", "@cert-authority 127.0.0.* {ca}", None),
        ("ed25519", "-h -n 127.*", "@cert-authority * {ca}", "only for 127"),
        ("rsa", "-h -t ssh-rsa", "@cert-authority * {ca}", "SHA-1"),
    ],
)
def test_a_hosts_certificate_is_checked_against_its_authority(ssh, tmp_path, kind, signing, line, words):
    for name in ("ca", "key"):
        keygen("-t", kind, "-b", 2048, "-N", "", "-f", ssh / name)
    keygen("-s", ssh / "ca", "-I", "box", *signing.split(), ssh / "key.pub")
    (ssh / "known_hosts").write_text(
        line.format(**{n: (ssh / f"{n}.pub").read_text().strip() for n in ("ca", "key", "key-cert")})
    )
    with bare_host(tmp_path / "host", options=[f"HostKey {ssh}/key", f"HostCertificate {ssh}/key-cert.pub"]) as host:
        (ssh / "config").write_text(entry("box", host))
        if words:
            with pytest.raises(ConnectionError, match=words):
                connect(Login.model_validate({"host": "box"}))
        else:
            with connect(Login.model_validate({"host": "box"})) as client:
                assert client.get_transport().get_remote_server_key().public_blob


def test_a_host_is_reached_exactly_if_openssh_reaches_it(host, ssh):
    (ssh / "key_127.0.0.1").write_bytes(host.key.read_bytes())
    (ssh / "key_127.0.0.1").chmod(0o600)
    (ssh / "included").write_text(entry("box", host).replace(str(host.key), f"{ssh}/key_%h"))
    (ssh / "known_hosts").write_text(known(host))
    (ssh / "portless").write_text(f"127.0.0.1 {host.host_key}\n")
    (ssh / "revoked").write_text(f"{host.host_key}\n")
    keygen("-k", "-f", ssh / "krl", ssh / "revoked")
    keygen("-k", "-f", ssh / "empty-krl")
    for config, is_reached in {
        f"Host *\n IdentityFile {ssh}/absent\n{entry('box', host)}": True,
        f"Include {ssh}/included\n": True,
        entry("gate", host) + entry("box", host, "ProxyJump %r@gate"): True,
        entry("box", host, f"UserKnownHostsFile {ssh}/portless"): True,
        entry("box", host, f"UserKnownHostsFile {ssh}/absent"): False,
        entry("box", host, f"RevokedHostKeys {ssh}/revoked"): False,
        entry("box", host, f"RevokedHostKeys {ssh}/krl"): False,
        entry("box", host, f"RevokedHostKeys {ssh}/empty-krl"): True,
    }.items():
        (ssh / "config").write_text(f"{config}Host *\n UserKnownHostsFile {ssh}/known_hosts\n BatchMode yes\n")
        assert (subprocess.run(["ssh", "-F", ssh / "config", "box", "true"]).returncode == 0) == is_reached, config
        with nullcontext() if is_reached else pytest.raises(ConnectionError, match="host key"):
            connect(Login.model_validate({"host": "box"})).close()
