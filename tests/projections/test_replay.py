"""What holds after any sequence of commands."""

import io
from contextlib import closing

from hypothesis import given, settings

from onward.engine.maintenance import rebuild, restore
from onward.projections.projector import TABLES
from onward.store import export as store_export
from support.scenarios import SCENARIOS, play
from support.sql import sql
from support.workbench import Workbench


def contents(bench, *tables):
    return {table: sorted(sql(bench.url, f"SELECT * FROM {table}"), key=repr) for table in tables}


def test_a_rebuild_equals_the_live_views_and_a_restore_equals_its_source(new_database, dialect):
    other = "postgres" if dialect == "sqlite" else "sqlite"
    views, seen = [table.name for table in TABLES], set()

    @settings(max_examples=15)
    @given(SCENARIOS)
    def check(scenario):
        with closing(Workbench(new_database(dialect))) as bench, closing(Workbench(new_database(other))) as copy:
            play(bench, scenario)
            live = contents(bench, "onward_events", *views)
            assert bench.verify().ok
            rebuild.rebuild(bench.database)
            assert contents(bench, "onward_events", *views) == live

            export = io.BytesIO()
            assert bench.read(store_export.write, export, lambda _: None) == []
            restore.restore(copy.database, io.BytesIO(export.getvalue()), "ann", source_stopped=True)
            assert contents(copy, "onward_events", *views) == live
            seen.update(kind for (kind,) in sql(bench.url, "SELECT type FROM onward_events"))

    check()
    assert len(seen) >= 10, seen
