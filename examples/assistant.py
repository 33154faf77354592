"""An AI agent's loop, on Pydantic AI. Each model call and each tool call is a step, and a person answers in the middle.

    pip install pydantic-ai-slim
    TICKETS_URL=https://tickets.example onward agent assistant:agent
    onward submit assist --id help-7 --payload '"The printer is on fire."'
    onward signal help-7 answer --data '"Yes, go ahead."'

While it waits for the answer, it holds no slot. A replay pays for no model call again, and opens no second ticket.
It uses Pydantic AI's test model, unless MODEL names another.
"""

import os
from itertools import count
from urllib.parse import quote

import httpx
import pydantic_ai
from pydantic_ai.messages import ModelResponse
from pydantic_ai.models.wrapper import WrapperModel

from onward.agent import Agent, Context

agent = Agent(slots=8)


class InSteps(WrapperModel):
    """Makes each request to a model a step. To ask twice costs money but does no harm, so it is idempotent."""

    def __init__(self, model: str, ctx: Context) -> None:
        super().__init__(model)
        self.ctx, self.turns = ctx, count(1)

    async def request(self, *arguments: object) -> ModelResponse:
        async def ask() -> ModelResponse:
            return await self.wrapped.request(*arguments)

        # The messages hold the time at which they were made, so they differ on each replay.
        return await self.ctx.step(f"model-{next(self.turns)}", ask, idempotent=True, check_arguments=False)


async def post_ticket(title: str, ctx: Context) -> str:
    async with httpx.AsyncClient() as client:
        reply = await client.post(f"{os.environ['TICKETS_URL']}/tickets/{quote(ctx.key, safe='')}", json=title)
    return reply.raise_for_status().json()["id"]


@agent.workflow("assist")
async def assist(question: str, ctx: Context) -> str:
    assistant = pydantic_ai.Agent(InSteps(os.environ.get("MODEL", "test"), ctx))

    @assistant.tool
    async def open_ticket(run: pydantic_ai.RunContext, title: str) -> str:
        """Open a ticket, and return its id."""
        # The id of the call is in the model's stored reply, so a replay gives the step the same name.
        return await ctx.step(f"tool-{run.run_step}-{run.tool_call_id}", post_ticket, title)

    @assistant.tool_plain
    async def ask_a_person(question: str) -> str:
        """Ask the person on duty, and return the answer."""
        ctx.progress({"question": question})
        return await ctx.wait_for("answer")

    return (await assistant.run(question)).output


if __name__ == "__main__":
    agent.run()
