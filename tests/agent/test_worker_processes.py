"""Under `onward agent MODULE:OBJECT`, nothing that a handler does to its process harms the agent or its reports."""

import os
import signal
import subprocess
import textwrap

import psutil
import pytest

from support.servers import ONWARD
from support.waiting import until, until_status

HEAD = """
import asyncio, ctypes, datetime, logging, multiprocessing, os, re, signal, subprocess, sys, threading, time, uuid
from pathlib import Path
from onward.agent import Agent, Context, GiveUp, TryLater

agent = Agent()
with open("imports", "a") as imports:
    print(os.getpid(), file=imports)

@agent.task("pid")
def pid():
    return os.getpid()

@agent.task("async pid")
async def async_pid():
    return os.getpid()

@agent.task("wait")
def wait(ctx):
    Path(f"{ctx.id}.began").write_text(str(os.getpid()))
    while not Path("go").exists():
        time.sleep(0.01)
    return os.getpid()

@agent.task("async wait")
async def async_wait(ctx):
    Path(f"{ctx.id}.began").write_text(str(os.getpid()))
    while not Path("go").exists():
        await asyncio.sleep(0.01)
    return os.getpid()
"""


class Jobs:
    def __init__(self, server, agent, folder, log_of):
        self.server, self.client, self.agent, self.folder = server, server.client, agent, folder
        self.log = lambda task_id: log_of(server, task_id)

    def run(self, kind, payload=None, **fields):
        return self.client.wait(self.client.submit(kind, payload, **fields).id, 40)

    def begin(self, kind, task_id, **fields):
        self.client.submit(kind, id=task_id, **fields)
        return self.process(f"{task_id}.began")

    def process(self, file):
        path = self.folder / file
        return psutil.Process(int(until(lambda: path.exists() and path.read_text())))

    def go(self):
        (self.folder / "go").touch()

    @property
    def imports(self):
        return [int(each) for each in (self.folder / "imports").read_text().split()]


@pytest.fixture
def start(start_server, start_agent, tmp_path, log_of):
    def start(source="", *arguments, lease=30, **environment):
        (tmp_path / "jobs.py").write_text(HEAD + textwrap.dedent(source))
        server = start_server(lease=lease)
        return Jobs(server, start_agent(server, "jobs:agent", *arguments, **environment), tmp_path, log_of)

    return start


def is_gone(process):
    try:
        return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_the_agent_imports_no_user_code_and_reuses_one_worker(start):
    jobs = start("", "--slots", "50")
    pids = {jobs.run("pid").result for _ in range(5)}
    assert list(pids) == jobs.imports and jobs.agent.pid not in pids
    assert len({jobs.run("async pid").result for _ in range(5)} - pids) == 1


def test_a_subprocess_of_an_async_handler_is_gone_before_the_read_back_may_allow_a_repeat(start):
    jobs = start("""
        def find():
            return "seen" if Path("posts").exists() else None

        @agent.task("post", verify=find, verify_delay=0, timeout=1.5, retry={"backoff": 0})
        async def post(ctx):
            if ctx.attempt > 1:
                assert not Path(f"/proc/{Path('child').read_text().strip()}").exists()
            slow = "echo $$ > child; sleep 120;" if ctx.attempt == 1 else ""
            await (await asyncio.create_subprocess_shell(f"{slow} echo post >> posts")).wait()
    """)
    task = jobs.run("post")
    assert (task.status, task.attempts[0].error.type) == ("succeeded", "attempt_timeout")
    assert (jobs.folder / "posts").read_text() == "post\n"


@pytest.mark.parametrize(
    "leaves",
    [
        "subprocess.Popen(['sleep', '120'])",
        "os.system('sleep 120 &')",
        "threading.Thread(target=time.sleep, args=(120,)).start()",
        "globals().update(kept=asyncio.create_task(asyncio.sleep(120)))",
    ],
)
def test_a_shared_worker_with_leftovers_ends_after_its_other_attempts_and_only_then_reports(start, leaves):
    source = f"""
        @agent.task("messy")
        async def messy():
            {leaves}
            Path("messy.began").write_text(str(os.getpid()))
            raise GiveUp("no")
    """
    jobs = start(source, "--slots", "3")
    worker = jobs.begin("async wait", "neighbour")
    assert jobs.begin("messy", "messy") == worker
    until(lambda: jobs.run("async pid").result != worker.pid)
    assert jobs.client.get("messy").status == "running"
    family = worker.parent().children(recursive=True)
    jobs.go()
    assert (jobs.client.wait("neighbour", 30).result, jobs.client.wait("messy", 30).status) == (worker.pid, "failed")
    assert all(map(is_gone, family))


def test_a_clean_failure_does_not_wait_for_a_neighbours_subprocess(start):
    source = """
        @agent.task("long")
        async def long():
            await (await asyncio.create_subprocess_shell("echo $$ > long.began; sleep 120")).wait()

        @agent.task("short")
        async def short():
            await (await asyncio.create_subprocess_exec("true")).wait()
            raise GiveUp("no")
    """
    jobs = start(source, "--slots", "2")
    neighbour = jobs.begin("long", "long")
    assert jobs.run("short").status == "failed" and not is_gone(neighbour)


def test_a_plain_handler_that_ignores_its_timeout_is_ended_and_its_slot_is_free(start):
    jobs = start("""
        @agent.task("deaf")
        def deaf(ctx):
            signal.signal(signal.SIGTERM, signal.SIG_IGN)
            subprocess.Popen("echo $$ > deaf.began; exec sleep 120", shell=True, start_new_session=True)
            (ctx.artifact_dir / "partial").write_text("so far")
            time.sleep(120)
    """)
    child = jobs.begin("deaf", "deaf", timeout=1)
    task = until_status(jobs.client, "deaf", "in_doubt")
    assert task.attempts[0].error.type == "attempt_timeout" and is_gone(child)
    assert [each.name for each in jobs.client.list_artifacts("deaf").items] == ["partial"]
    assert jobs.run("pid").status == "succeeded"


def test_a_cancelled_handler_is_asked_first(start):
    source = """
        @agent.task("polite")
        def polite(ctx):
            Path("t.began").write_text(str(os.getpid()))
            ctx.wait(120)
            print("tidied up")
    """
    jobs = start(source, lease=1)
    worker = jobs.begin("polite", "t")
    jobs.client.cancel("t")
    until(lambda: "ReportRefused" in jobs.server.types("t"))
    assert jobs.log("t") == "tidied up\n" and is_gone(worker)


def test_an_async_handler_that_blocks_its_worker_is_ended_too(start):
    jobs = start("""
        @agent.task("blocks", timeout=0.5)
        async def blocks():
            time.sleep(120)
    """)
    assert jobs.run("blocks").attempts[0].error.type == "attempt_timeout"
    assert jobs.run("async pid").status == "succeeded"


def test_a_handler_may_use_processes_signals_and_its_modules_connection(start):
    jobs = start("""
        import sqlite3
        connection = sqlite3.connect(":memory:")

        def square(n):
            return n * n

        @agent.task("pool")
        def pool(method):
            with multiprocessing.get_context(method).Pool(2) as workers:
                return workers.map(square, [1, 2, 3])

        @agent.task("forks")
        def forks():
            if child := os.fork():
                os.waitpid(child, 0)
            return "parent" if child else "child"

        @agent.task("main thread")
        def main_thread():
            signal.signal(signal.SIGALRM, signal.SIG_IGN)
            return connection.execute("SELECT 7").fetchone()[0], sys.stdin.read()
    """)
    assert [jobs.run("pool", method).result for method in ("fork", "spawn")] == [[1, 4, 9]] * 2
    assert (jobs.run("forks").result, jobs.run("main thread").result) == ("parent", [7, ""])


@pytest.mark.parametrize(
    ("harm", "said"),
    [
        ("ctypes.string_at(0)", "signal 11"),
        ("os._exit(0)", "exited with status 0"),
        ("os.killpg(0, signal.SIGKILL)", "signal 9"),
        ("os.kill(os.getppid(), signal.SIGKILL); time.sleep(120)", "signal 9"),
        ("[os.write(n, b'junk' * 9) for n in (4,)]; time.sleep(120)", "wrote to its line"),
    ],
)
def test_a_crash_puts_only_its_own_task_in_doubt(start, harm, said):
    jobs = start(f"@agent.task('harm')\ndef harm():\n    print('before')\n    {harm}", "--slots", "3")
    jobs.begin("wait", "plain"), jobs.begin("async wait", "async")
    task = jobs.run("harm", id="t")
    assert (task.status, task.attempts[0].error.type) == ("in_doubt", "killed")
    assert said in task.attempts[0].error.message and jobs.log("t").startswith("before\n")
    assert ("in harm" in jobs.log("t")) == (said == "signal 11")
    jobs.go()
    assert [jobs.client.wait(each, 30).status for each in ("plain", "async")] == ["succeeded"] * 2


def test_holding_the_interpreters_lock_for_longer_than_a_lease_loses_nothing(start):
    jobs = start("@agent.task('hog', idempotent=True)\ndef hog():\n    ctypes.PyDLL(None).sleep(3)", lease=1.5)
    task = jobs.run("hog")
    assert (task.status, len(task.attempts)) == ("succeeded", 1)


def test_70_attempts_get_70_threads(start):
    source = """
        together = threading.Barrier(70)

        @agent.task("meet", timeout=30)
        async def meet():
            await asyncio.to_thread(together.wait)
    """
    jobs = start(source, "--slots", "70")
    jobs.client.submit_many({"id": n, "kind": "meet"} for n in range(70))
    assert {jobs.client.wait(n, 40).status for n in range(70)} == {"succeeded"}


def test_what_a_handler_prints_or_logs_reaches_its_own_task(start):
    source = """
        def speak(name):
            print(name, "prints é")
            print(name, "warns", file=sys.stderr)
            logging.getLogger("app").info("%s logs", name)

        @agent.task("plain")
        def plain(ctx):
            speak(ctx.id), subprocess.run(["echo", "a child"]), ctx.log("last")
            sys.stdout.close()

        meeting = asyncio.Barrier(2)

        @agent.task("async")
        async def talk(ctx):
            await meeting.wait()
            speak(ctx.id)
            await asyncio.to_thread(print, ctx.id, "in a thread")
            await meeting.wait()
    """
    jobs = start(source, "--slots", "2")
    jobs.client.submit("async", id="a"), jobs.run("async", id="b"), jobs.client.wait("a", 30)
    jobs.run("plain", id="c"), jobs.run("plain", id="d")
    for name in "abcd":
        rest = f"{name} in a thread\n" if name in "ab" else "a child\nlast\n"
        assert jobs.log(name) == f"{name} prints é\n{name} warns\nINFO app: {name} logs\n{rest}"


def test_results_keyed_by_dates_and_uuids_progress_and_files_arrive(start):
    jobs = start("""
        @agent.task("report")
        async def report(ctx):
            ctx.progress({"done": 1})
            (ctx.artifact_dir / "a.txt").write_text("a")
            return {datetime.date(2027, 1, 2): {uuid.UUID(int=1): 1e400 > 0}}
    """)
    task = jobs.run("report")
    assert task.result == {"2027-01-02": {"00000000-0000-0000-0000-000000000001": True}}
    assert (task.progress, [each.name for each in jobs.client.list_artifacts(task.id).items]) == (
        {"done": 1},
        ["a.txt"],
    )


@pytest.mark.parametrize("kind", ["pid", "async pid"])
def test_a_worker_is_replaced_after_so_many_tasks_and_exits_as_a_program_does(start, kind):
    jobs = start("import atexit\natexit.register(Path(f'{os.getpid()}.exited').touch)", "--max-worker-tasks", "2")
    first, again, second = (jobs.run(kind).result for _ in range(3))
    assert first == again != second
    until((jobs.folder / f"{first}.exited").exists)


def test_a_worker_is_replaced_once_it_has_grown(start):
    source = "@agent.task('grow')\ndef grow():\n    globals().update(kept=b'x' * 200_000_000)\n    return os.getpid()"
    jobs = start(source, "--max-worker-memory", "200MB")
    assert jobs.run("pid").result == jobs.run("grow").result != jobs.run("pid").result


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGTERM])
def test_no_worker_outlives_its_agent(start, tmp_path, how):
    (scratch := tmp_path / "scratch").mkdir()
    source = """
        @agent.task("hog")
        def hog():
            subprocess.Popen(["sleep", "120"], start_new_session=True)
            Path("hog.began").write_text(str(os.getpid()))
            ctypes.PyDLL(None).sleep(120)
    """
    jobs = start(source, "--slots", "3", "--grace", "0.1", TMPDIR=str(scratch))
    jobs.begin("hog", "hog"), jobs.begin("async wait", "async"), jobs.run("pid")
    family = psutil.Process(jobs.agent.pid).children(recursive=True)
    jobs.agent.send_signal(how)
    assert jobs.agent.wait(30) == (0 if how == signal.SIGTERM else -how)
    until(lambda: all(map(is_gone, family)) and not os.listdir(scratch))
    if how == signal.SIGTERM:
        assert {jobs.client.get(each).attempts[0].error.type for each in ("hog", "async")} == {"agent_stopped"}


def test_the_agent_gets_over_the_death_of_idle_workers_and_of_their_parent(start):
    jobs = start()
    jobs.run("pid")
    for process in (family := psutil.Process(jobs.agent.pid).children(recursive=True)):
        process.kill()
    until(lambda: all(map(is_gone, family)))
    assert jobs.run("pid").status == "succeeded"


@pytest.mark.parametrize(
    ("edit", "said"),
    [("1 / 0", "ZeroDivisionError"), ("agent.kinds.clear()\nagent.task('pid', idempotent=True)(pid)", "Restart")],
)
def test_a_module_that_changed_under_the_agent_runs_nothing_under_the_old_policy(start, edit, said):
    jobs = start("", "--max-worker-tasks", "1")
    jobs.run("pid")
    (jobs.folder / "jobs.py").write_text(HEAD + edit)
    jobs.client.submit("pid", id="t")
    error = until(lambda: (attempts := jobs.client.get("t").attempts) and attempts[0].error)
    assert (error.type, error.effects) == ("not_started", "none") and said in error.message


def test_the_modules_options_scripts_and_variables_reach_the_agent(start):
    jobs = start("""
        os.environ["FROM_DOTENV"] = "set at import"
        agent.script("script", "echo $FROM_DOTENV", idempotent=True)
        agent.options.update(name="named", labels={"gpu"})
    """)
    task = jobs.run("script", labels=["gpu"])
    assert (task.attempts[0].agent, task.idempotent, jobs.log(task.id)) == ("named", True, "set at import\n")


def test_the_agent_works_on_while_nobody_reads_its_output(sqlite_server, cleanup):
    command, pipe = [*ONWARD, "agent", "--run", "job=true", "--slots", "8"], subprocess.PIPE
    agent = cleanup.enter_context(subprocess.Popen(command, env=sqlite_server.environment, stdout=pipe, stderr=pipe))
    cleanup.callback(agent.kill)
    sqlite_server.client.submit_many({"id": f"{n:0200}", "kind": "job"} for n in range(250))  # 110 KB of lines.
    until(lambda: sqlite_server.client.count(status="succeeded").total == 250, 60)
    assert len(psutil.Process(agent.pid).children()) <= 8
    agent.terminate()
    assert agent.wait(30) == 0


def test_a_handler_that_changes_its_process_changes_it_for_no_later_task(start):
    harms = [
        "os.chdir('/')",
        "os.environ['CUSTOMER'] = 'Ada'",
        "sys.stdout = io.TextIOWrapper(sys.stdout.buffer); print('buffered')",
        "os.close(1)",
        "signal.alarm(60)",
        "os.umask(0o027)",
        "os.environ['ONWARD_URL'] = 'http://127.0.0.1:9'",
        "os.putenv('CUSTOMER', 'Ada')",
        "del os.environ['PATH']",
        "signal.signal(signal.SIGCHLD, signal.SIG_IGN)",
    ]
    jobs = start("""
        import io

        @agent.task("harm")
        def harm(code):
            exec(code)
            return os.getpid()
    """)
    tasks = [jobs.run("harm", code) for code in (*harms, "os.environ['X'] = '1'; del os.environ['X']", "pass")]
    assert len({task.result for task in tasks}) == len(harms) + 1 and tasks[-1].result == tasks[-2].result
    assert [jobs.log(task.id) for task in tasks] == ["", "", "buffered\n", *[""] * 9]


@pytest.mark.parametrize("sort", ["def", "async def"])
def test_a_read_back_that_a_handler_has_led_astray_allows_no_repeat(start, sort):
    jobs = start(f"""
        @agent.task("post", verify=lambda: os.path.exists("posts"), verify_delay=0, retry={{"backoff": 0}})
        {sort} post():
            with open("posts", "a") as posts:
                print("post", file=posts)
            os.chdir("/")
            raise TimeoutError
    """)
    assert (jobs.run("post").status, (jobs.folder / "posts").read_text()) == ("succeeded", "post\n")


def test_a_thread_that_outlives_its_attempt_does_not_act_as_the_next(start):
    jobs = start("""
        from onward.client import Client, Refused

        def later():
            while not Path("next.began").exists():
                time.sleep(0.01)
            print("from before")
            try:
                Client().submit("child")
            except Refused:
                Path("go").touch()

        @agent.task("leave")
        def leave():
            threading.Thread(target=later).start()
    """)
    jobs.run("leave")
    assert (jobs.run("wait", id="next").status, jobs.log("next")) == ("succeeded", "")
    jobs.agent.until_said("from before")


def test_an_exit_in_an_asyncio_task_fails_only_its_own_attempt(start):
    jobs = start(
        """
        async def leave():
            sys.exit(3)

        @agent.task("exit")
        async def job():
            await asyncio.gather(leave())
        """,
        "--slots=2",
    )
    jobs.begin("async wait", "neighbour")
    task = jobs.run("exit")
    assert task.status == "failed" and "SystemExit(3)" in task.attempts[0].error.message
    jobs.go()
    until_status(jobs.client, "neighbour", "succeeded")
