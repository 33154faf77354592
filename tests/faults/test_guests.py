"""The guests of the real faults, each alone with a server: the checker passes its work, and catches a planted fault."""

import sys
from random import Random

import pytest

from onward.api.console import actions
from support import mcp_caller, real_django
from support.chaos import Chaos
from support.history_checker import check
from support.waiting import until

pytestmark = [pytest.mark.slow, pytest.mark.parametrize("planted", [False, True])]

MCP_MAKES_UP_IDS = """
from onward.cli.main import main
from onward.client import AsyncClient
real = AsyncClient.submit
AsyncClient.submit = lambda *given, id, **options: real(*given, **options)
main()
"""
DJANGO_ENQUEUES_OUTSIDE_THE_TRANSACTION = """
from django.db import connections
from onward.django import backend
backend.connections = {"default": connections.create_connection("default")}
"""


@pytest.fixture
def chaos(sqlite_server, tmp_path):
    return Chaos([sqlite_server], sqlite_server.database_url, tmp_path)


def connected(guest, cleanup):
    cleanup.callback(guest.close)
    guest.connect(guest.chaos.servers[0].client)
    return guest


def broken(chaos):
    """The kinds of broken promises. No watchdog is waited for, so an unfinished task does not count."""
    return {each.partition(":")[0] for each in check(chaos.url, chaos.evidence)} - {"silent"}


def test_a_form_that_does_another_thing_than_it_says_is_caught(chaos, cleanup, monkeypatch, planted):
    if planted:
        real = actions._command
        monkeypatch.setattr(
            actions, "_command", lambda order, *rest: real(order.model_copy(update={"action": "hold"}), *rest)
        )
    asked = chaos.evidence.asked["t0"] = {"kind": "plain", "queue": "default"}
    task = chaos.servers[0].client.submit(id="t0", **asked)
    assert connected(chaos.console, cleanup).give(Random(0), task.model_dump(), {"action": "cancel"})
    assert chaos.console.is_done() and broken(chaos) == ({"lost"} if planted else set())


def test_a_tool_that_makes_up_ids_is_caught(chaos, cleanup, monkeypatch, planted):
    if planted:
        monkeypatch.setattr(mcp_caller, "ONWARD", (sys.executable, "-P", "-c", MCP_MAKES_UP_IDS))
    with chaos.start_agent(1) as agent:  # It publishes the kinds.
        try:
            until(lambda: chaos.servers[0].http.get("/v1/kinds").json()["items"])
        finally:
            agent.kill()
    caller = connected(mcp_caller.McpCaller(chaos), cleanup)
    caller.act(Random(0))
    assert caller.is_done() and broken(chaos) == ({"unasked"} if planted else set())


def test_a_django_task_that_outlives_its_rollback_is_caught(chaos, cleanup, monkeypatch, planted):
    if planted:
        monkeypatch.setattr(real_django, "SERVE", DJANGO_ENQUEUES_OUTSIDE_THE_TRANSACTION + real_django.SERVE)
    site = connected(chaos.django, cleanup)
    for commits in (False, True):
        site.transact(["default"] * 3, "safe", commits)
    until(site.has_delivered_all)
    site.close()
    chaos.read_ledger()
    assert len(chaos.evidence.acks) == 2 and broken(chaos) == ({"unasked"} if planted else set())
