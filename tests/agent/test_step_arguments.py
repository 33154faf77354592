"""What counts when a replay compares a step's arguments with those on record."""

import argparse
import logging
import os
import sqlite3
import threading
from contextlib import closing
from dataclasses import dataclass
from datetime import date
from functools import partial
from pathlib import Path

import httpx
import msgspec
import pytest
from pydantic import BaseModel, SecretStr
from sqlalchemy import create_engine
from sqlalchemy.orm import DeclarativeBase, Mapped, MappedAsDataclass, mapped_column, sessionmaker

from onward.agent import Agent
from onward.agent.handlers.arguments import UsedUp, hash_of, holds_a_secret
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


class Labelled(Array):
    axes = property(lambda self: [self._name])

    def tolist(self):
        return [10]


def row(name):
    with closing(sqlite3.connect(":memory:")) as db:
        db.row_factory = sqlite3.Row
        return db.execute("SELECT ?", [name]).fetchone()


class Base(DeclarativeBase):
    pass


class User(Base):
    __tablename__ = "users"
    login: Mapped[str] = mapped_column(primary_key=True)
    paid: Mapped[str] = mapped_column(default="")


def stored(login, paid="", **options):
    Base.metadata.create_all(engine := create_engine("sqlite://"))
    with sessionmaker(engine, **options)() as session:
        session.add(user := User(login=login, paid=paid))
        session.commit()
    engine.dispose()
    return user


def inner_function(name):
    def send():
        return name

    return send


class Gateway(Party):
    pass


GATEWAY, SERVICES = Gateway("first"), Party("services", mail=Party("first"))
REGIONS = {"ann": Party("same"), "bob": Party("same")}


def renamed(service, name):
    service.name = name
    return service


def digest(*arguments):
    return hash_of("key", "step", arguments, handler=row)


@pytest.mark.parametrize(
    "make",
    [
        *(Path, SecretStr, Order, Party, Slotted, Array, Labelled, row, stored, inner_function, httpx.URL),
        lambda it: httpx.Request("POST", f"https://example.com/{it}"),
        lambda it: argparse.Namespace(to=it),
        lambda it: Session("same", id=it),
        lambda it: REGIONS[it].pay,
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
        lambda it: Party("same", log=logging.Logger(it)),
        lambda it: stored("same", paid=it, expire_on_commit=it == "ann"),
        lambda it: renamed(REGIONS["ann"], it).pay,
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


def test_a_secret_is_found_in_a_row_that_counts_by_its_key():
    class Login(MappedAsDataclass, Base):
        __tablename__ = "logins"
        id: Mapped[int] = mapped_column(primary_key=True)
        password: SecretStr

    assert holds_a_secret(Login(1, SecretStr("a"))) and not holds_a_secret(Login(1, "a"))


def test_a_dense_graph_is_read_once():
    parties = [Party(n) for n in range(25)]
    for each in parties:
        each.partners = parties[:]
    before, parties[-1].name = digest(parties), "other"
    assert digest(parties) != before


@pytest.mark.parametrize("hold", [lambda it: it, lambda it: {"rows": [it]}, lambda it: lambda: list(it)])
def test_what_a_retry_would_find_used_up_is_refused_unread(hold):
    with open(__file__) as file, open(os.devnull, "w") as log, closing(sqlite3.connect(":memory:")) as db:
        for rows in (iter(["a"]), (each for each in "a"), file):
            with pytest.raises(UsedUp):
                digest(hold(rows))
            assert next(rows)
        assert digest(hold(log), os.environ) == digest(hold(db.cursor()), None)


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
