"""A server must stop whatever its background work is doing at that moment."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing

import psycopg
import pytest

from onward.api.temporary import temporary_server
from onward.engine.settings import Settings
from onward.engine.watchers import Watchers
from support.forwarder import Forwarder
from support.postgres import throwaway_cluster
from support.sql import sql
from support.waiting import until

BLOCKED = "SELECT pid FROM pg_stat_activity WHERE wait_event_type = 'Lock'"


@pytest.mark.parametrize("is_silent", [False, True])
def test_a_server_stops_while_its_reads_wait_for_postgres(is_silent):
    with ExitStack() as stack:
        cluster, threads = stack.enter_context(throwaway_cluster()), stack.enter_context(ThreadPoolExecutor())
        line, server = stack.enter_context(closing(Forwarder(cluster.port))), stack.enter_context(ExitStack())
        server.enter_context(temporary_server(line.url + "?connect_timeout=2", Settings(lease=2, write_patience=1)))
        stack.enter_context(psycopg.connect(cluster.url)).execute(
            "LOCK TABLE onward_events, onward_tasks, onward_lanes"
        )
        until(lambda: len(sql(cluster.url, BLOCKED)) > 1)
        if is_silent:
            stack.enter_context(line.split())
        assert threads.submit(server.close).exception(60) is None


@pytest.mark.parametrize("turns", range(5))
def test_a_wait_can_be_cancelled_just_as_its_answer_comes(turns):
    async def cancel_after_the_answer():
        watchers, looks = Watchers(read=None, tick=60), asyncio.Queue()

        async def look():
            looks.put_nowait(None)

        watching = asyncio.create_task(watchers.watch("task", look, bool, wait=60))
        await looks.get()
        await asyncio.sleep(0)
        watchers.close()
        for _ in range(turns):
            await asyncio.sleep(0)
        was_running = watching.cancel()
        await asyncio.wait([watching])
        assert watching.cancelled() == was_running

    asyncio.run(cancel_after_the_answer())
