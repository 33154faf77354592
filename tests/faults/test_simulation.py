"""A failure names its seed, and `ONWARD_SEED=N pytest tests/faults/test_simulation.py` runs that one again."""

import os
import sys
from collections import Counter
from contextlib import contextmanager, suppress
from functools import partial, wraps
from itertools import count

import pytest
from msgspec.structs import replace

from onward.agent.scripts import script
from onward.domain.access import Caller
from onward.domain.dispatch import lanes
from onward.domain.scopes import Scope
from onward.domain.task import (
    actions,
    attempts,
    decisions,
    purge,
    restore,
    resubmission,
    retries,
    stages,
    state_machine,
)
from onward.domain.task.actions import ACTIONS
from onward.domain.workflow import changes, children, steps
from onward.engine.dispatch.limits import LimitUsage
from onward.engine.maintenance import endings
from onward.engine.queries import survey
from onward.engine.writer.unit_of_work import Access
from onward.projections import projector, scopes, tasks
from onward.relay import relay
from onward.store.archive import files
from onward.store.tables.tokens import TokenRow
from support import mix, simulation
from support.simulation import World
from support.soak import sized
from support.sql import sql

STEPS = 150
SEEDS = [int(os.environ["ONWARD_SEED"])] if "ONWARD_SEED" in os.environ else range(sized(3, 100))


def test_the_promises_hold_through_storms(new_database, dialect):
    faults, tasks, refills, tried = Counter(), 0, 0, Counter()
    for seed in SEEDS if dialect == "sqlite" else SEEDS[: sized(1, 20)]:
        world = World(partial(new_database, dialect), seed)
        assert world.run(STEPS) == [], f"seed {seed}"
        faults, tasks, refills = faults + world.faults, tasks + len(world.task_ids), refills + world.refills
        tried += world.evidence.tenants_tried + world.evidence.scoped_claims
    print(f"{dialect}: {tasks} tasks, {refills} refills, {faults.total()} faults: {dict(faults)}")
    if "ONWARD_SEED" in os.environ:
        return  # One seed need not meet all of the mix. Some archive nothing.
    assert len(+faults) >= 12 and faults["purge"] and faults["archived task"] and refills
    assert tried["own"] and tried["foreign"] and all(tried[each] for each in mix.AGENT_TOKENS)
    assert faults["token expired at work"]


def test_a_seed_gives_the_same_history_again(new_database):
    def history():
        (world := World(partial(new_database, "sqlite"), 7)).run(50)
        unsalted = "SELECT stream, version, type, at, data FROM onward_events WHERE type <> 'Archived'"
        return sql(world.bench.url, f"{unsalted} ORDER BY position")

    assert history() == history()


def no_fencing(monkeypatch):
    real = attempts.start
    monkeypatch.setattr(
        attempts, "start", lambda t, a, s: real(t, a, s) if t.attempt(a) and not t.attempt(a).ended_at else []
    )


def reply_before_the_commit(monkeypatch):
    real = simulation.FlakyDatabase.write

    @contextmanager
    def write(self, **options):
        with suppress(simulation.DatabaseUnavailable), real(self, **options) as db:
            yield db

    monkeypatch.setattr(simulation.FlakyDatabase, "write", write)


def rerun_of_unsafe_work(monkeypatch):
    for module in (retries, attempts):
        monkeypatch.setattr(module, "may_run", lambda effect, policy: "run")


def no_limits(monkeypatch):
    monkeypatch.setattr(lanes, "_remaining", lambda limit, used: sys.maxsize)


def no_limits_for_groups(monkeypatch):
    monkeypatch.setattr(LimitUsage, "group_load", lambda *_: None)


def no_alerts(monkeypatch):
    monkeypatch.setattr(survey, "_stuck_findings", lambda snapshot, stuck: [])


def a_wrong_view(monkeypatch):
    def task_row(task):
        task_id, version, status, *rest = tasks.task_row(task)
        return (task_id, version, status.replace("failed", "succeeded"), *rest)

    monkeypatch.setattr(projector, "task_row", task_row)


def stages_share_one_key(monkeypatch):
    monkeypatch.setattr(attempts, "stage_key", lambda key, stage, round: f"{key}~round-{round}" if round > 1 else key)


def restore_looks_only_at_the_current_stage(monkeypatch):
    for module in (restore, state_machine):
        monkeypatch.setattr(module, "stages_ahead", lambda task: [task.stage])


def resubmission_looks_under_another_key(monkeypatch):
    real = resubmission.resubmit

    def resubmit(task, *arguments):
        link, submitted, *kept = real(task, *arguments)
        forgotten = {"effects": (), "rounds_before": 0} if task.status == "succeeded" else {}
        return [link, submitted.model_copy(update=forgotten), *kept]

    monkeypatch.setattr(resubmission, "resubmit", resubmit)


def a_signal_is_an_ordinary_failure(monkeypatch):
    monkeypatch.setattr(script, "was_killed", lambda status: False)


def giving_up_follows_on_failure(monkeypatch):
    real = decisions.resolve

    @wraps(real)
    def resolve(task, *arguments, **options):
        events = real(task, *arguments, **options)
        if events and events[0].type == "Resolved" and events[0].status == "failed" and not task.extra_round:
            return [events[0].model_copy(update=vars(stages.after_stage(task, "failed")))]
        return events

    monkeypatch.setitem(ACTIONS, "resolve", ACTIONS["resolve"]._replace(rule=resolve))


def decisions_land_anywhere(monkeypatch):
    monkeypatch.setattr(decisions, "_is_repeat", lambda *_: False)
    monkeypatch.setattr(decisions, "_check_place", lambda *_: None)


def a_purge_forgets_resubmissions(monkeypatch):
    monkeypatch.setattr(purge, "relatives", lambda task: {})


def an_open_step_runs_again(monkeypatch):
    monkeypatch.setattr(steps, "may_run", lambda effect, policy: "run")
    monkeypatch.setattr(
        steps, "_policy", lambda task, declared, real=steps._policy: replace(real(task, declared), idempotent=True)
    )


def a_resubmission_forgets_steps(monkeypatch):
    monkeypatch.setattr(resubmission.workflow, "kept_steps", lambda *_: [])


def a_signal_wakes_nobody(monkeypatch):
    monkeypatch.setattr(changes, "_listening", lambda journal, step, listens: journal)


def a_cancel_leaves_children(monkeypatch):
    monkeypatch.setattr(children, "follow_cancel", lambda *_: [])


def a_parent_hears_nothing(monkeypatch):
    monkeypatch.setattr(children, "hear_of", lambda *_: [])


def a_purge_misses_the_archive(monkeypatch):
    monkeypatch.setattr(files, "erase", lambda *_: None)


def a_command_reaches_any_task(monkeypatch):
    monkeypatch.setattr(Access, "reaches", lambda *_: True)
    monkeypatch.setattr(Scope, "require", lambda *_: None)


def a_scope_forgets_its_group(monkeypatch):
    real = Scope.breach
    monkeypatch.setattr(Scope, "breach", lambda self, id, place: real(self, id, place._replace(group=self.group)))


def a_query_has_no_scope(monkeypatch):
    monkeypatch.setattr(scopes, "in_scope", lambda db, where: where)


def an_amendment_swaps_an_approved_payload(monkeypatch):
    monkeypatch.setattr(actions, "approval_passed", lambda task: None)


def a_resubmission_swaps_an_approved_payload(monkeypatch):
    monkeypatch.setattr(resubmission, "approval_passed", lambda task: None)


def restore_holds_all_that_has_stages(monkeypatch):
    monkeypatch.setattr(
        restore, "_may_repeat_all", lambda task, real=restore._may_repeat_all: not task.runs and real(task)
    )


def the_relay_makes_up_ids(monkeypatch):
    real, numbers = relay._submission, count()
    monkeypatch.setattr(relay, "_submission", lambda task_id, body: real(f"row-{next(numbers)}", body))


def an_agent_gets_any_queue(monkeypatch):
    monkeypatch.setattr(Scope, "narrowed", lambda *given, real=Scope.narrowed: real(*given) | {"queues": frozenset()})


def an_agent_gets_any_kind(monkeypatch):
    monkeypatch.setattr(Scope, "narrowed", lambda *given, real=Scope.narrowed: real(*given) | {"kinds": frozenset()})


def a_scoped_agent_keeps_its_plain_name(monkeypatch):
    monkeypatch.setattr(Caller, "agent_name", lambda self, given: given)


def a_token_never_expires(monkeypatch):
    monkeypatch.setattr(TokenRow, "ended_by", lambda self, now: None)


def a_purge_forgets_copies_of_a_new_payload(monkeypatch):
    real = purge.relatives
    monkeypatch.setattr(purge, "relatives", lambda task: {} if task.plan.tags else real(task))


def a_webhook_hears_of_no_cancel(monkeypatch):
    real = endings.ended_as
    monkeypatch.setattr(endings, "ended_as", lambda kind, status: None if kind == "Cancelled" else real(kind, status))


@pytest.mark.slow
@pytest.mark.timeout(600)  # A rare fault shows only after many seeds.
@pytest.mark.parametrize(
    ("plant", "kind"),
    [
        (no_fencing, "holder"),
        (reply_before_the_commit, "lost"),
        (rerun_of_unsafe_work, "twice"),
        (no_limits, "limit"),
        (no_limits_for_groups, "limit"),
        (no_alerts, "silent"),
        (a_wrong_view, "view"),
        (stages_share_one_key, "empty"),
        (restore_looks_only_at_the_current_stage, "twice"),
        (resubmission_looks_under_another_key, "twice"),
        (a_signal_is_an_ordinary_failure, "twice"),
        (giving_up_follows_on_failure, "twice"),
        (decisions_land_anywhere, "unseen"),
        (a_purge_forgets_resubmissions, "kept"),
        (an_open_step_runs_again, "twice"),
        (a_resubmission_forgets_steps, "twice"),
        (a_signal_wakes_nobody, "signal"),
        (a_cancel_leaves_children, "orphan"),
        (a_parent_hears_nothing, "silent"),
        (a_purge_misses_the_archive, "kept"),
        (a_command_reaches_any_task, "scope"),
        (a_scope_forgets_its_group, "scope"),
        (a_query_has_no_scope, "scope"),
        (an_amendment_swaps_an_approved_payload, "swapped"),
        (a_resubmission_swaps_an_approved_payload, "swapped"),
        (restore_holds_all_that_has_stages, "needless"),
        (the_relay_makes_up_ids, "unasked"),
        (an_agent_gets_any_queue, "outside"),
        (an_agent_gets_any_kind, "outside"),
        (a_scoped_agent_keeps_its_plain_name, "name"),
        (a_token_never_expires, "expired"),
        (a_purge_forgets_copies_of_a_new_payload, "kept"),
        (a_webhook_hears_of_no_cancel, "webhook"),
    ],
)
def test_the_checker_catches_a_planted_fault(new_database, monkeypatch, plant, kind):
    plant(monkeypatch)
    worlds = (World(partial(new_database, "sqlite"), seed) for seed in range(40))
    assert any(each.startswith(kind) for world in worlds for each in world.run(STEPS))
