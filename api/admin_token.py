"""The admin token of a server that was not given one."""

import os
from pathlib import Path

from ..engine.commands.tokens import new_secret


def load_or_create(path: Path) -> str:
    if path.exists() and (stored := path.read_text(encoding="utf-8").strip()):
        return stored
    secret = new_secret()
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    path.unlink(missing_ok=True)
    with os.fdopen(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "w", encoding="utf-8") as file:
        file.write(secret + "\n")
    return secret
