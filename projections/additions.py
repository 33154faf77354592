"""What users have added to the views' tables. A rebuild reads it from the old tables, and adds it to the new ones."""

from collections.abc import Iterable
from typing import NamedTuple

from ..store.database import Connection, Rejected
from .projector import TABLES
from .shape import columns_of


class Addition(NamedTuple):
    what: str
    make: str | None = None
    """SQL. None for what is never carried over, since it may be the damage that the rebuild mends."""
    release: str | None = None
    """SQL that takes it from the old table."""


_OF_OLDER_FORMATS = {"onward_dependencies": ("awaited",)}
"""Columns that were ours."""
_INDEXES = {
    "sqlite": """SELECT name, sql, 'DROP INDEX "' || replace(name, '"', '""') || '"'
                 FROM sqlite_master WHERE type = 'index' AND sql IS NOT NULL AND tbl_name = ?""",
    "postgres": """SELECT relname, pg_get_indexdef(indexrelid), 'DROP INDEX ' || indexrelid::regclass
                   FROM pg_index JOIN pg_class ON pg_class.oid = indexrelid WHERE indrelid = ?::text::regclass
                   AND NOT EXISTS (SELECT 1 FROM pg_constraint WHERE conindid = indexrelid AND conrelid = indrelid)""",
}
_ROLE = "CASE WHEN {0} = 0 THEN 'PUBLIC' ELSE {0}::regrole::text END"
_GRANTEE = _ROLE.format("a.grantee")
# Each query gives the fields of `Addition` for the table `t`.
_ON_POSTGRES = (
    f"""SELECT concat('the grant of ', a.privilege_type, ' to ', {_GRANTEE}), concat(
            'GRANT ', a.privilege_type, part.columns, ' ON ', t.relname, ' TO ', {_GRANTEE},
            CASE WHEN a.is_grantable THEN ' WITH GRANT OPTION' END
        )
        FROM t, LATERAL (
            SELECT t.relacl, '' UNION ALL
            SELECT attacl, ' (' || quote_ident(attname) || ')' FROM pg_attribute
            WHERE attrelid = t.oid AND NOT attisdropped
        ) part (acl, columns), aclexplode(part.acl) a WHERE a.grantee <> t.relowner""",
    """SELECT 'row security', concat('ALTER TABLE ', relname, ' ENABLE ROW LEVEL SECURITY')
       FROM t WHERE relrowsecurity""",
    # All or none, because one policy may narrow what another allows.
    f"""SELECT 'the policies', string_agg(concat(
            'CREATE POLICY ', quote_ident(polname), ' ON ', relname,
            CASE WHEN NOT polpermissive THEN ' AS RESTRICTIVE' END, ' FOR ',
            (ARRAY['ALL', 'SELECT', 'INSERT', 'UPDATE', 'DELETE'])[strpos('*rawd', polcmd::text)],
            ' TO ', (SELECT string_agg({_ROLE.format("r")}, ', ') FROM unnest(polroles) r),
            ' USING (' || pg_get_expr(polqual, polrelid) || ')',
            ' WITH CHECK (' || pg_get_expr(polwithcheck, polrelid) || ')'
        ), '; '), string_agg(concat('DROP POLICY ', quote_ident(polname), ' ON ', relname), '; ')
        FROM t JOIN pg_policy ON polrelid = t.oid GROUP BY relname""",
    # A view follows its table through a rename, so it would go on showing the old rows.
    """SELECT DISTINCT 'the view ' || v.oid::regclass, concat(
           'CREATE OR REPLACE VIEW ', v.oid::regclass, ' WITH (' || array_to_string(v.reloptions, ', ') || ')',
           ' AS ', pg_get_viewdef(v.oid)
       )
       FROM t JOIN pg_depend d ON d.refobjid = t.oid AND d.classid = 'pg_rewrite'::regclass
       JOIN pg_rewrite r ON r.oid = d.objid JOIN pg_class v ON v.oid = r.ev_class AND v.relkind = 'v'""",
    "SELECT 'the trigger ' || tgname FROM t JOIN pg_trigger ON tgrelid = t.oid AND NOT tgisinternal",
    "SELECT 'the constraint ' || conname FROM t JOIN pg_constraint ON conrelid = t.oid AND contype NOT IN ('p', 'n')",
)


def read(db: Connection) -> list[Addition]:
    existing = db.tables()
    tables = [each for each in TABLES if each.name in existing]
    indexes = {table.name: db.rows(_INDEXES[db.dialect], table.name) for table in tables}
    # Our own indexes end in one generation, also those that only an older format has.
    ours = {f"{table.name}_{index}" for table in TABLES for index in table.indexes}
    names = [name.rpartition("_") for rows in indexes.values() for name, *_ in rows]
    generations = tuple(f"_{generation}" for stem, _, generation in names if stem in ours)
    found: list[Addition] = []
    for table in tables:
        some = [
            Addition(f"the index {name}", *sql) for name, *sql in indexes[table.name] if not name.endswith(generations)
        ]
        known = {*table.columns, *_OF_OLDER_FORMATS.get(table.name, ())}
        some += [Addition(f"the column {name}") for name in columns_of(db, table) if name not in known]
        if db.dialect == "postgres":
            for query in _ON_POSTGRES:
                sql = f"WITH t AS (SELECT * FROM pg_class WHERE oid = ?::text::regclass) {query}"
                some += [Addition(*row) for row in db.rows(sql, table.name)]
        else:
            sql = "SELECT name FROM sqlite_master WHERE type = 'trigger' AND tbl_name = ?"
            some += [Addition(f"the trigger {name}") for name in db.column(sql, table.name)]
        found += [each._replace(what=f"{each.what} on {table.name}") for each in some]
    return found


def release(db: Connection, additions: Iterable[Addition]) -> None:
    for each in additions:
        if each.release:
            attempt(db, each.release)


def restore(db: Connection, additions: Iterable[Addition]) -> list[str]:
    """Returns what is left behind. Nothing of a user's may stop the repair of the views."""
    left: list[str] = []
    for each in additions:
        if why := (attempt(db, each.make) if each.make else "a view holds only what follows from the log"):
            left.append(f"{each.what} ({why})")
    return left


def reset_rights(db: Connection, table: str, suffix: str) -> None:
    """Give a new table to the log's owner, with none of the default privileges that its old one may have lacked."""
    if db.dialect != "postgres":
        return
    owner = db.value("SELECT relowner::regrole::text FROM pg_class WHERE oid = 'onward_events'::regclass")
    attempt(db, f"ALTER TABLE {table}{suffix} OWNER TO {owner}")
    sql = f"""SELECT DISTINCT {_GRANTEE} FROM pg_class, aclexplode(relacl) a
              WHERE oid = ?::text::regclass AND a.grantee <> relowner"""
    if table in db.tables() and (roles := db.column(sql, table + suffix)):
        attempt(db, f"REVOKE ALL ON {table}{suffix} FROM {', '.join(roles)}")


def attempt(db: Connection, sql: str) -> str | None:
    """Run SQL that may be refused, and go on with the transaction. Returns why it was refused."""
    db.run("SAVEPOINT attempt")
    why = None
    try:
        if db.dialect == "postgres":  # As a parameter, so that a ? or a {key} in a user's SQL stays as it is.
            db.run("SELECT set_config('onward.statement', ?, true)", sql)
            db.script("DO $$ BEGIN EXECUTE current_setting('onward.statement'); END $$")
        else:
            db.run(sql)
    except Rejected as error:
        db.run("ROLLBACK TO attempt")
        why = str(error).partition("\n")[0]
    db.run("RELEASE attempt")
    return why
