"""The hash chain that links each event to all earlier ones. `docs/storage.md` gives the format."""

import struct
from hashlib import sha256

SALT_BYTES = 16

_LENGTHS = struct.Struct(">qqqqIIIII")


def content_hash(salt: bytes, content: str) -> bytes:
    """The hash is salted. After a purge erases the salt, the hash cannot be used to test a guess at the content."""
    return sha256(salt + content.encode()).digest()


def link(
    previous: bytes,
    position: int,
    at: int,
    version: int,
    schema_version: int,
    stream: str,
    type: str,
    actor: str,
    data: str,
    content_hash: bytes | None,
) -> bytes:
    a, b, c, d, e = stream.encode(), type.encode(), actor.encode(), data.encode(), content_hash or b""
    prefix = _LENGTHS.pack(position, at, version, schema_version, len(a), len(b), len(c), len(d), len(e))
    return sha256(b"".join((previous, prefix, a, b, c, d, e))).digest()
