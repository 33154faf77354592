"""What counts when a replay compares a step's arguments with those on record."""

import logging
import sqlite3
import threading
from contextlib import closing
from dataclasses import dataclass
from datetime import date
from functools import partial
from pathlib import Path

import msgspec
import pytest
from pydantic import BaseModel, SecretStr

from onward.agent import Agent
from onward.agent.handlers.arguments import hash_of
from onward.testing import serving


class Draft(BaseModel):
    words: tuple[str, ...]


@dataclass
class Order:
    customer: object
    client: object = None

    def pay(self): ...


class Party:
    def __init__(self, name, **more):
        self.name, self._lock = name, threading.Lock()
        vars(self).update(more)

    def pay(self):
        return self.name


class Slotted(msgspec.Struct):
    name: str


class Session(Party):
    def close(self): ...


class Array:
    def __init__(self, name):
        self._name = name

    def __array__(self):
        return memoryview(self._name.encode())


def row(name):
    with closing(sqlite3.connect(":memory:")) as db:
        db.row_factory = sqlite3.Row
        return db.execute("SELECT ?", [name]).fetchone()


GATEWAY, SERVICES = Party("first"), Party("services", mail=Party("first"))


def renamed(service, name):
    service.name = name
    return service


def digest(*arguments):
    return hash_of("key", "step", arguments, handler=row)


@pytest.mark.parametrize(
    "make",
    [
        *(Path, SecretStr, Order, Party, Slotted, Array, row),
        lambda it: partial(print, it),
        lambda it: {1: it}.values(),
        lambda it: lambda: print(it),
        lambda it: lambda given=it: print(given),
        lambda it: lambda given={"to": [it]}: print(given),
        lambda it: Draft(words=[it]).model_dump,
        lambda it: Order(it).pay,
        lambda it: Party(it).pay,
        lambda it: Party("same", id=it),
        lambda it: Party("same", partner=Party(it)),
    ],
)
def test_other_data_gives_another_hash(make):
    assert digest(make("ann")) == digest(make("ann")) != digest(make("bob"))


@pytest.mark.parametrize(
    "make",
    [
        Session,
        logging.Logger,
        lambda it: Order(1, client=Session(it)),
        lambda it: Session(it).pay,
        lambda it: Party("same", _cache=it),
        lambda it: Party(it, pk=7),
        lambda it: renamed(GATEWAY, it),
        lambda it: renamed(SERVICES.mail, it).pay,
        lambda it: Path(f"/tmp/onward-artifacts-{it}/x"),
    ],
)
def test_what_may_differ_in_an_honest_replay_does_not_count(make):
    assert digest(make("ann")) == digest(make("bob"))


def test_types_count_and_the_order_of_a_set_does_not():
    assert digest({1, "b"}, {"a": 1, "b": 2}) == digest({"b", 1}, {"b": 2, "a": 1})
    assert len({digest(each) for each in (Order(1), "1", 1, [1], date(2027, 1, 1))}) == 5


def test_hashing_uses_nothing_up_and_ends_on_a_cycle():
    rows, party = iter([1]), Party("ann")
    party.partner = party
    assert digest([rows], party) != digest([rows], Party("bob"))
    assert list(rows) == [1]


def test_a_replay_that_finds_objects_in_another_order_pays_nobody_else():
    agent, names = Agent(), ["ann", "bob"]

    @agent.workflow("job")
    def job(ctx):
        paid = ctx.step("pay-0", Party(names[0]).pay)
        names.reverse()
        ctx.wait_for("go")
        return paid

    with serving(agent) as onward:
        onward.submit("job", id="t")
        onward.wait_until_suspended("t")
        onward.client.signal("t", "go")
        assert onward.wait("t").status == "in_doubt"
