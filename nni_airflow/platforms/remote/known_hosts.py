"""Checks a host's key against `known_hosts` files. paramiko's own reader knows no patterns and no authorities."""

import base64
import fnmatch
import subprocess
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import paramiko
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives import serialization

_AUTHORITY, _REVOKED, _WITHOUT_PORT = "@cert-authority", "@revoked", "without a port"


class UnknownHostError(paramiko.SSHException):
    pass


class WrongHostKeyError(paramiko.SSHException):
    """The message completes the sentence "The host key ..."."""


class Entry(NamedTuple):
    marker: str
    kind: str
    key: str
    """In base64."""


def entries_at(host: str, name: str, files: list[Path]) -> list[Entry]:
    """`name` is as the files write it: `host`, or `[host]:port`. If that has no key, one of `host` will do."""
    entries = list(_entries_for(name, files))
    if name != host and all(one.marker for one in entries):
        entries += (one._replace(marker=one.marker or _WITHOUT_PORT) for one in _entries_for(host, files))
    return entries


def _entries_for(name: str, files: Iterable[Path]) -> Iterator[Entry]:
    for file in files:
        with suppress(OSError):
            for words in map(str.split, file.read_text("utf-8", "replace").splitlines()):
                marker = words.pop(0) if words and words[0].startswith("@") else ""
                if len(words) >= 3 and _matches(name, words[0]):
                    yield Entry(marker, words[1], words[2])


def _matches(name: str, patterns: str) -> bool:
    if patterns.startswith("|1|"):
        with suppress(ValueError, AssertionError):
            return paramiko.HostKeys.hash_host(name, patterns) == patterns
    found = [
        one for one in patterns.lower().split(",") if fnmatch.fnmatchcase(name, one.lstrip("!").replace("[", "[[]"))
    ]
    return bool(found) and not any(one.startswith("!") for one in found)


class KnownHost(paramiko.MissingHostKeyPolicy):
    """The client is given no keys, so it asks this about every one."""

    def __init__(self, host: str, entries: list[Entry], revoked: Path | None, *, accepts_unknown: bool) -> None:
        """`revoked` is the file of `RevokedHostKeys`."""
        self._revoked = revoked
        self._host, self._entries, self._accepts_unknown = host, entries, accepts_unknown

    def in_order(self, algorithms: Iterable[str]) -> tuple[str, ...]:
        """Those first that can be checked, since a host has several keys and shows only one."""
        kinds = {one.kind for one in self._entries if one.marker in ("", _WITHOUT_PORT)}
        has_authority = bool(self._keys(_AUTHORITY))

        def can_be_checked(algorithm: str) -> bool:
            if "-cert-" in algorithm:
                return has_authority
            return ("ssh-rsa" if algorithm.startswith("rsa-") else algorithm) in kinds

        return tuple(sorted(algorithms, key=lambda algorithm: not can_be_checked(algorithm)))

    def missing_host_key(self, client: paramiko.SSHClient, hostname: str, key: paramiko.PKey) -> None:
        shown = [f"{key.get_name()} {key.get_base64()}"]
        if blob := key.public_blob:
            shown.append(f"{blob.key_type} {base64.b64encode(blob.key_blob).decode()}")
        if any(map(self._is_revoked, shown)):
            raise WrongHostKeyError("is revoked")
        if key.get_base64() in self._keys("") | self._keys(_WITHOUT_PORT) or (blob and self._is_certified(shown[1])):
            return
        if self._keys(""):
            raise WrongHostKeyError("is not the one on record")
        if not self._accepts_unknown:
            raise UnknownHostError

    def _keys(self, marker: str) -> set[str]:
        return {one.key for one in self._entries if one.marker == marker}

    def _is_revoked(self, key: str) -> bool:
        if key.split()[1] in self._keys(_REVOKED):
            return True
        if not self._revoked:
            return False
        if not (listed := self._revoked.read_bytes()).startswith(b"SSHKRL"):
            return key.split()[1].encode() in listed.split()
        query = ["ssh-keygen", "-Q", "-f", str(self._revoked), "/dev/stdin"]
        return subprocess.run(query, input=key.encode(), capture_output=True).returncode != 0

    def _is_certified(self, shown: str) -> bool:
        certificate = serialization.load_ssh_public_identity(shown.encode())
        assert isinstance(certificate, serialization.SSHCertificate)
        form = serialization.Encoding.OpenSSH, serialization.PublicFormat.OpenSSH
        authority = certificate.signature_key().public_bytes(*form).decode()
        if authority.split()[1] not in self._keys(_AUTHORITY) or self._is_revoked(authority):
            return False
        after_authority = base64.b64decode(shown.split()[1]).rpartition(base64.b64decode(authority.split()[1]))[2]
        if after_authority[8:].startswith(b"ssh-rsa"):  # its signature, after two lengths, begins with the algorithm
            raise WrongHostKeyError("has a certificate that is signed with SHA-1")
        try:
            certificate.verify_cert_signature()
        except InvalidSignature:
            raise WrongHostKeyError("has a certificate whose signature is false") from None
        names = [name.decode(errors="replace").lower() for name in certificate.valid_principals]
        if certificate.type != serialization.SSHCertificateType.HOST or certificate.critical_options:
            raise WrongHostKeyError("has a certificate that is not one for a host")
        if names and self._host not in names:
            raise WrongHostKeyError(f"has a certificate only for {', '.join(names)}")
        if not certificate.valid_after <= time.time() < certificate.valid_before:
            raise WrongHostKeyError("has a certificate that has expired, or is not valid yet")
        return True
