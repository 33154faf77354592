"""Real processes, killed and frozen under load. `make soak` runs them long."""

from collections import Counter

import pytest

from support.chaos import Chaos, retaining
from support.failover import Failovers
from support.history_checker import EVERY_TASK, whole_log
from support.patroni import patroni_cluster
from support.pooler import pooler
from support.postgres import throwaway_cluster
from support.soak import sized
from support.sql import sql

ON_ANY = [Chaos.kill_a_server, Chaos.kill_an_agent, Chaos.failing_writes, Chaos.outage_longer_than_the_lease]
ON_ANY += [Chaos.kill_workers, Chaos.kill_a_relay, Chaos.target_is_down, Chaos.archive_is_away, Chaos.restore_a_backup]
ON_POSTGRES = [Chaos.restart_the_database, Chaos.freeze_the_lock_holder]
# The slow faults come round less often in the long run.
QUICK = [Chaos.kill_an_agent, Chaos.kill_a_server, Chaos.failing_writes, Chaos.kill_workers]

pytestmark = [pytest.mark.slow, pytest.mark.timeout(sized(400, 3600))]
pytestmark += [pytest.mark.filterwarnings("error::pytest.PytestUnhandledThreadExceptionWarning")]


def survive(chaos, tasks, faults):
    broken = chaos.run(tasks, faults)
    statuses = dict(sql(chaos.url, f"SELECT status, count(*) FROM {EVERY_TASK} GROUP BY status"))
    events = dict(Counter(row[3] for row in whole_log(chaos.url)))
    print(f"{tasks} tasks: {statuses}\nfaults: {dict(chaos.faults)}\nevents: {events}")
    print(f"{sum(each.what == 'wrote' for each in chaos.evidence.ledger)} effects, {len(broken)} broken promises")
    print(f"answers to tenants: {dict(chaos.evidence.tenants_tried)}, forms that acted: {chaos.console.done}")
    print(f"{chaos.application.rows} rows for the relay")
    of_django = {task_id for task_id, asked in chaos.evidence.asked.items() if "django" in asked["kind"]}
    ran = of_django & {each.task for each in chaos.evidence.ledger}
    print(f"{len(of_django)} tasks from Django, of which {len(ran)} ran; scoped claims: {chaos.evidence.scoped_claims}")
    assert broken[:20] == []
    assert ran and chaos.evidence.scoped_claims
    assert statuses["succeeded"] > 0.3 * tasks
    assert events.keys() >= {"Reviewed", "Resolved", "Resubmitted", "Released", "DependenciesChanged", "TickFired"}
    assert events.keys() >= {"StepFinished", "StepResolved", "Suspended", "Signalled", "ChildChanged", "Archived"}
    verified = chaos.servers[0].onward("verify", "--archive", chaos.folder / "archive", "--database", chaos.url)
    assert verified.returncode == 0, verified.stdout


def test_two_servers_on_postgres_one_behind_a_pooler(start_process, tmp_path, cleanup):
    cluster = cleanup.enter_context(throwaway_cluster(durable=sized(False, True)))
    servers = [
        start_process(url, **retaining(tmp_path)) for url in (cluster.url, cleanup.enter_context(pooler(cluster)))
    ]
    faults = sized(ON_ANY + ON_POSTGRES, (ON_ANY + ON_POSTGRES + QUICK[:2]) * 4)
    survive(Chaos(servers, cluster.url, tmp_path, cluster), sized(800, 5000), faults)


def test_two_servers_on_a_patroni_cluster(start_process, tmp_path, cleanup):
    # Current versions of Patroni raise the short round's timings to their minimum, and the round then takes longer.
    timings = sized({"ttl": 6, "loop_wait": 1, "retry_timeout": 2}, {"ttl": 20, "loop_wait": 2, "retry_timeout": 5})
    with patroni_cluster(timings, durable=sized(False, True)) as cluster, cluster.single_address() as address:
        servers = [start_process(url, **retaining(tmp_path)) for url in (cluster.url, address)]
        chaos = Failovers(servers, cluster, tmp_path, without_standbys=sized(3, 20))
        faults = [Failovers.kill_the_primary, Failovers.switch_over, Failovers.lose_all_standbys]
        survive(chaos, sized(600, 3000), faults * sized(1, 3))


def test_one_server_on_sqlite(start_process, tmp_path):
    server = start_process(**retaining(tmp_path))
    faults = sized(ON_ANY, (ON_ANY + QUICK) * 4)
    survive(Chaos([server], server.database_url, tmp_path), sized(600, 5000), faults)
