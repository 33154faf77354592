"""An agent whose every task leaves a line in a ledger: the side effect that must not happen twice."""

import asyncio
import os
import sys

from onward.agent import Agent, Context, TryLater

agent = Agent(slots=40)
ledger = os.open(sys.argv[1], os.O_WRONLY | os.O_APPEND | os.O_CREAT)


@agent.task("job")
async def job(number: int, context: Context):
    if number % 17 == 0 and context.attempt == 1:
        raise TryLater("busy", nothing_written=True)
    os.write(ledger, f"{context.id} {context.attempt_id}\n".encode())
    await asyncio.sleep(0.2 if number % 50 == 0 else 0)


agent.run()
