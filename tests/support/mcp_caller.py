"""An AI agent's host, which submits through `onward mcp` and repeats each call until it is answered."""

import json
from contextlib import ExitStack

from anyio.from_thread import start_blocking_portal
from mcp import Client, StdioServerParameters

from .history_checker import Ack
from .servers import ONWARD

KINDS = ["plain", "careful", "safe", "script"]
PREFIX = "mcp-"


class McpCaller:
    def __init__(self, chaos):
        self.chaos, self.stack, self.answered = chaos, ExitStack(), 0
        self.refusal = None

    def __repr__(self):
        return f"the MCP caller, whose last refusal was {self.refusal!r}"

    def connect(self, admin):
        admin.set_queue("default", retry={"backoff": 0.1, "max_backoff": 1})  # A tool's call cannot set these.
        token = admin.create_token("assistant", "submitter", queues=["default"], id_prefix=PREFIX).token
        environment = self.chaos.servers[-1].environment | {"ONWARD_TOKEN": token}
        command = StdioServerParameters(command=ONWARD[0], args=[*ONWARD[1:], "mcp"], env=environment)
        self.portal = self.stack.enter_context(start_blocking_portal())
        self.host = self.stack.enter_context(self.portal.wrap_async_context_manager(Client(command)))

    def act(self, random):
        if self.answered > self.chaos.submitted // 40:
            return
        is_repeat = self.answered and random.random() < 0.3
        number = random.randrange(self.answered) if is_repeat else self.answered
        task_id, kind = f"{PREFIX}{number}", KINDS[number % len(KINDS)]
        self.chaos.evidence.asked[task_id] = {"kind": kind, "queue": "default"}
        arguments = {"id": str(number), "wait": 0}  # The ledger's handlers take no payload.
        answer = self.portal.call(self.host.call_tool, f"submit_{kind}", arguments)
        if answer.is_error:
            self.refusal = answer.content[0].text
        else:
            self.chaos.evidence.acks.append(Ack(json.loads(answer.content[0].text)["id"], "Submitted"))
            self.answered += not is_repeat

    def is_done(self):
        return self.answered > 0

    def close(self):
        self.stack.close()
