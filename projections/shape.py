"""Checks that the views' tables have the expected columns and indexes."""

from ..store.database import Connection
from .projector import TABLES
from .view import Table

_POSTGRES_COLUMNS = """
    SELECT attname, format_type(atttypid, atttypmod) || CASE WHEN collname = 'C' THEN ' COLLATE "C"' ELSE '' END
    FROM pg_attribute LEFT JOIN pg_collation ON pg_collation.oid = attcollation
    WHERE attrelid = to_regclass(quote_ident(current_schema()) || '.' || ?) AND attnum > 0 AND NOT attisdropped"""
_POSTGRES_INDEXES = """
    SELECT relname, indisprimary FROM pg_index JOIN pg_class ON pg_class.oid = indexrelid
    WHERE indrelid = to_regclass(quote_ident(current_schema()) || '.' || ?)"""


def columns_of(db: Connection, table: Table) -> dict[str, str]:
    """The type of each column. Empty if the table is gone."""
    sql = _POSTGRES_COLUMNS if db.dialect == "postgres" else "SELECT name, type FROM pragma_table_info(?)"
    return {name: kind.upper() for name, kind in db.rows(sql, table.name)}


def sound_columns(db: Connection, table: Table) -> set[str]:
    found = columns_of(db, table)
    return {name for name, kind in table.columns.items() if found.get(name) == db.with_types(kind)}


def faults(db: Connection) -> list[str]:
    """Describe what is missing or changed. Extra columns and indexes are allowed."""
    return [f"{table.name}: {fault}" for table in TABLES for fault in _faults_of(db, table)]


def _faults_of(db: Connection, table: Table) -> list[str]:
    columns = columns_of(db, table)
    if not columns:
        return ["the table is missing"]
    found = [
        f"column {name} is {columns[name]}, not {db.with_types(kind)}"
        if name in columns
        else f"column {name} is missing"
        for name, kind in table.columns.items()
        if columns.get(name) != db.with_types(kind)
    ]
    sql = _POSTGRES_INDEXES if db.dialect == "postgres" else "SELECT name, origin = 'pk' FROM pragma_index_list(?)"
    indexes = db.rows(sql, table.name)
    in_row_id = db.dialect == "sqlite" and db.value("SELECT max(pk) FROM pragma_table_info(?)", table.name)
    if not (in_row_id or any(primary for _, primary in indexes)):
        found.append("it has no primary key")
    kept = {name.rpartition("_")[0] for name, _ in indexes}
    return found + [f"index {name} is missing" for name in table.indexes if f"{table.name}_{name}" not in kept]
