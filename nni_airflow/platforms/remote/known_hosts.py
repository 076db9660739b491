"""Checks a host's key against `known_hosts` files. paramiko's own reader knows no patterns and no authorities."""

import base64
import fnmatch
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import paramiko
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives import serialization

_AUTHORITY, _REVOKED = "@cert-authority", "@revoked"


class UnknownHostError(paramiko.SSHException):
    pass


class WrongHostKeyError(paramiko.SSHException):
    """The message completes the sentence "The host key ..."."""


class Entry(NamedTuple):
    marker: str
    kind: str
    key: str
    """In base64."""


def entries_for(name: str, files: Iterable[Path]) -> Iterator[Entry]:
    """`name` is as the files write it: `host`, or `[host]:port`."""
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

    def __init__(self, host: str, entries: list[Entry], *, accepts_unknown: bool) -> None:
        self._host, self._entries, self._accepts_unknown = host, entries, accepts_unknown

    def in_order(self, algorithms: Iterable[str]) -> tuple[str, ...]:
        """Those first that can be checked, since a host has several keys and shows only one."""
        kinds, has_authority = {one.kind for one in self._entries if not one.marker}, bool(self._keys(_AUTHORITY))

        def can_be_checked(algorithm: str) -> bool:
            if "-cert-" in algorithm:
                return has_authority
            return ("ssh-rsa" if algorithm.startswith("rsa-") else algorithm) in kinds

        return tuple(sorted(algorithms, key=lambda algorithm: not can_be_checked(algorithm)))

    def missing_host_key(self, client: paramiko.SSHClient, hostname: str, key: paramiko.PKey) -> None:
        if key.get_base64() in self._keys(_REVOKED):
            raise WrongHostKeyError("is revoked")
        if key.get_base64() in self._keys("") or (key.public_blob and self._is_certified(key.public_blob)):
            return
        if self._keys(""):
            raise WrongHostKeyError("is not the one on record")
        if not self._accepts_unknown:
            raise UnknownHostError

    def _keys(self, marker: str) -> set[str]:
        return {one.key for one in self._entries if one.marker == marker}

    def _is_certified(self, blob: paramiko.pkey.PublicBlob) -> bool:
        certificate = serialization.load_ssh_public_identity(
            f"{blob.key_type} ".encode() + base64.b64encode(blob.key_blob)
        )
        assert isinstance(certificate, serialization.SSHCertificate)
        form = serialization.Encoding.OpenSSH, serialization.PublicFormat.OpenSSH
        if certificate.signature_key().public_bytes(*form).decode().split()[1] not in self._keys(
            _AUTHORITY
        ) - self._keys(_REVOKED):
            return False
        try:
            certificate.verify_cert_signature()
        except InvalidSignature:
            raise WrongHostKeyError("has a certificate whose signature is false") from None
        names = [name.decode(errors="replace").lower() for name in certificate.valid_principals]
        if certificate.type != serialization.SSHCertificateType.HOST or certificate.critical_options:
            raise WrongHostKeyError("has a certificate that is not one for a host")
        if names and not any(fnmatch.fnmatchcase(self._host, name) for name in names):
            raise WrongHostKeyError(f"has a certificate only for {', '.join(names)}")
        if not certificate.valid_after <= time.time() < certificate.valid_before:
            raise WrongHostKeyError("has a certificate that has expired, or is not valid yet")
        return True
