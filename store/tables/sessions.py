"""The console's sessions and sign-in links. Only their hashes are stored."""

from ..database import Connection


def add(db: Connection, secret_hash: str, token_hash: str, once: bool, expires_at: int) -> None:
    db.run("DELETE FROM onward_sessions WHERE expires_at < ?", db.now)
    row = (secret_hash, token_hash, int(once), expires_at)
    db.insert("onward_sessions", ("hash", "token_hash", "once", "expires_at"), [row])


def token_of(db: Connection, secret_hash: str, once: bool = False) -> str | None:
    sql = "SELECT token_hash FROM onward_sessions WHERE hash = ? AND once = ? AND expires_at > ?"
    return db.value(sql, secret_hash, int(once), db.now)


def remove(db: Connection, secret_hash: str) -> None:
    db.run("DELETE FROM onward_sessions WHERE hash = ?", secret_hash)
