"""SQL from outside Onward, as a person or a migration tool would run it."""

import secrets
import sqlite3
from contextlib import closing, contextmanager

import psycopg

DatabaseError = (sqlite3.Error, psycopg.Error)


def sql(url, statement):
    if url.startswith("sqlite:///"):
        raw = sqlite3.connect(url.removeprefix("sqlite:///"), isolation_level=None, timeout=30)
    else:
        raw = psycopg.connect(url, autocommit=True)
    with closing(raw):
        cursor = raw.execute(statement)
        return cursor.fetchall() if cursor.description else []


@contextmanager
def reading_role(url):
    """A PostgreSQL role with no grants yet, and a function that runs a query as that role."""
    role, [(schema,)] = f"reader_{secrets.token_hex(4)}", sql(url, "SELECT quote_ident(current_schema())")

    def read(query):
        with closing(psycopg.connect(url, autocommit=True)) as raw:
            raw.execute(f"SET ROLE {role}")
            return raw.execute(query).fetchall()

    sql(url, f"CREATE ROLE {role}; GRANT USAGE ON SCHEMA {schema} TO {role}")
    try:
        yield role, read
    finally:
        sql(url, f"DROP OWNED BY {role}; DROP ROLE {role}")


def drop_guards(url):
    if url.startswith("sqlite:///"):
        for name in ("update", "delete", "replace"):
            sql(url, f"DROP TRIGGER onward_events_no_{name}")
    else:
        sql(url, "DROP FUNCTION onward_events_guard, onward_removal_guard CASCADE")
