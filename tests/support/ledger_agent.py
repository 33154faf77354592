"""An agent for the mix, whose every attempt notes in a ledger what it really did.

The ledger is its target too, so that no kill can come between a write and its note."""

import asyncio
import os
import re
from contextlib import suppress
from pathlib import Path
from random import Random

from onward.agent import Agent, Context, GiveUp, Reject, StepFailed, TryLater
from support import mix

agent, target = Agent(slots=40), Path(os.environ["TARGET"])
ledger = os.open(os.environ["LEDGER"], os.O_WRONLY | os.O_APPEND | os.O_CREAT)
read_back = set()


def note(what, context):
    facts = (mix.HANDLERS[context.kind].get("idempotent"), context.attempt_id in read_back)
    os.write(ledger, " ".join(map(str, (what, context.id, context.attempt_id, context.key, *facts))).encode() + b"\n")


def is_written(key):
    lines = (line.split() for line in Path(os.environ["LEDGER"]).read_text().splitlines() if key in line)
    return any(words[0].endswith("wrote") and key in words[3:] for words in lines)


async def find(context: Context):
    if (target / "is down").exists():
        raise ConnectionError("The target is down.")
    read_back.add(context.attempt_id)
    return "seen" if is_written(context.key) else None


async def work(context: Context):
    random = Random(context.attempt_id)
    writes, how = mix.behaviour(random, context.kind, context.stage)
    if writes:
        note("wrote", context)
    await asyncio.sleep(0.2 if random.random() < 0.02 else 0)
    if how in ("busy", "lost_reply"):
        raise TryLater(how, nothing_written=how == "busy")
    if how == "rejected":
        note(how, context)
        raise Reject(redo=mix.redo(random, context.stage))
    if how != "succeeded":
        note("failed", context)
        raise GiveUp(how) if how == "refused" else ValueError(how)


def plain_work(context: Context):
    asyncio.run(work(context))


def note_step(what, context, name, value, number=0):
    os.write(ledger, f"step-{what} {context.id} {context.attempt_id} {name} {value} {number}\n".encode())


async def step(name, policy, context: Context):
    number = 0 if policy.get("idempotent") else context.tries
    writes, how = mix.behaviour(Random(f"{context.attempt_id} {name} {context.tries}"), "step", None)
    if writes:
        note_step("wrote", context, name, context.key, number)
    await asyncio.sleep(0.01)
    if how in ("busy", "lost_reply"):
        raise TryLater(how, nothing_written=how == "busy")
    if how != "succeeded":
        None if policy.get("verify") else note_step("failed", context, name, context.key, number)
        raise GiveUp(how)
    return context.attempt_id


async def flow(context: Context):
    key, children, waits = re.sub(r"~\d+$", "", context.id), [], 0

    async def run(name, policy):
        verify = find if policy.get("verify") else None
        result = await context.step(name, step, name, policy, idempotent=bool(policy.get("idempotent")), verify=verify)
        note_step("saw", context, name, result)

    for call, name, details in mix.program(key):
        if call == "step":
            try:
                await asyncio.gather(*(run(each, details) for each in name))
            except StepFailed:
                await run("undo", {}) if key[-1] in "01234" else None
                raise
        elif call == "spawn":
            children.append(await context.spawn(name, **details["task"], detached=details["detached"]))
        elif call == "sleep":
            await context.sleep(name, details["seconds"])
        else:
            waits += 1
            with suppress(TimeoutError):
                note_step("got", context, f"go#{waits}", await context.wait_for("go", **details))
    await context.join(children)


# A quarter of the attempt ids end in one of these digits.
SCRIPT = """
echo "wrote $ONWARD_TASK_ID $ONWARD_ATTEMPT_ID $ONWARD_TASK_KEY None False" >> "$LEDGER"
case $ONWARD_ATTEMPT_ID in *[01]) kill -9 $$ ;; *[23]) exit 137 ;; esac
"""

for kind, declared in mix.HANDLERS.items():
    if kind == "script":
        agent.script(kind, SCRIPT)
    elif kind == "flow":
        agent.workflow(kind)(flow)
    else:
        handler = plain_work if kind in ("careful", "check") else work
        agent.task(kind, idempotent=declared.get("idempotent"), verify=find if declared.get("verify") else None)(
            handler
        )
if __name__ == "__main__":
    agent.run()
