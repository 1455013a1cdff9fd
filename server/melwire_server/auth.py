"""API key authentication."""

import hashlib
import hmac
from collections.abc import Iterable
from enum import Enum, auto
from typing import Final

from melwire.errors import UnauthorisedError


class Authenticated(Enum):
    AUTHENTICATED = auto()


# A gateway passes this in place of an API key for a peer that it has authenticated itself, by key or by address.
AUTHENTICATED: Final = Authenticated.AUTHENTICATED

type Credential = str | Authenticated


def parse_bearer_key(authorization: str | None) -> str:
    """Return the API key in an `Authorization` header, or "" if there is none."""
    scheme, _, key = (authorization or "").partition(" ")
    return key.strip() if scheme.lower() == "bearer" else ""


def _hash_key(key: str) -> bytes:
    return hashlib.sha256(key.encode(errors="replace")).digest()


class Authenticator:
    """Checks credentials against `api_keys`. With no keys, every credential is valid."""

    def __init__(self, api_keys: Iterable[str]) -> None:
        self._key_digests = [_hash_key(key) for key in api_keys]

    def verify_credential(self, credential: Credential) -> None:
        if credential is AUTHENTICATED or not self._key_digests:
            return
        digest = _hash_key(credential)
        # sum(), unlike any(), does not short-circuit, so the duration does not reveal which key matched.
        if not sum(hmac.compare_digest(digest, key_digest) for key_digest in self._key_digests):
            raise UnauthorisedError(
                "the API key is wrong" if credential else "this server needs a key: set MELWIRE_API_KEY"
            )
