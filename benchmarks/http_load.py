"""Many connections with little overhead, for single submits and idle agents; and the bare route to compare with."""

import asyncio
import json
import re
import subprocess
import sys
import time
from collections.abc import Generator
from contextlib import contextmanager
from typing import Any
from urllib.parse import urlsplit

import httpx
import uvloop
from fastapi import FastAPI
from pydantic import BaseModel

from support.postgres import free_port

from .harness import payload, wait_until

bare = FastAPI()


class Submission(BaseModel):
    kind: str
    payload: Any


@bare.post("/v1/tasks", status_code=201)
async def accept(body: Submission) -> dict[str, str]:
    return {"kind": body.kind}


@contextmanager
def background(*arguments: str) -> Generator[None]:
    with subprocess.Popen([sys.executable, "-m", *arguments]) as process:
        try:
            yield
        finally:
            process.kill()


@contextmanager
def bare_server() -> Generator[str]:
    port = free_port()
    url = f"http://127.0.0.1:{port}"

    def is_up() -> bool:
        try:
            return httpx.get(url, trust_env=False).status_code == 404
        except httpx.TransportError:
            return False

    with background("uvicorn", f"{__spec__.name}:bare", f"--port={port}", "--log-level=error", "--no-access-log"):
        wait_until(is_up, 0.1)
        yield url


async def _post(url: str, token: str, path: str, body: object, times: int) -> None:
    address, content = urlsplit(url), json.dumps(body).encode()
    reader, writer = await asyncio.open_connection(address.hostname, address.port)
    head = f"POST {path} HTTP/1.1\r\nHost: bench\r\nAuthorization: Bearer {token}\r\nContent-Type: application/json"
    request = f"{head}\r\nContent-Length: {len(content)}\r\n\r\n".encode() + content
    for _ in range(times):
        writer.write(request)
        reply = await reader.readuntil(b"\r\n\r\n")
        await reader.readexactly(int(re.search(rb"content-length: (\d+)", reply)[1]))
        if not reply.startswith(b"HTTP/1.1 20"):
            raise RuntimeError(reply.decode())
    writer.close()


def single_submits(url: str, token: str, tasks: int, connections: int = 32) -> float:
    each, body = max(tasks // connections, 1), {"kind": "noop", "payload": payload(0)}

    async def load() -> None:
        await asyncio.gather(*(_post(url, token, "/v1/tasks", body, each) for _ in range(connections)))

    began = time.monotonic()
    uvloop.run(load())
    return each * connections / (time.monotonic() - began)


async def _idle_agent(url: str, token: str, number: int, agents: int) -> None:
    """As the real agent does with the default lease: a long poll, and a heartbeat every ten seconds."""
    name, offer = f"idle-{number}", {"kinds": [f"other-{number % 20}"], "labels": [f"host-{number}"], "slots": 4}
    polling = asyncio.create_task(_post(url, token, "/v1/claims", {"agent": name, "wait": 20, **offer}, 100))
    await asyncio.sleep(10 * number / agents)
    while not polling.done():
        await _post(url, token, f"/v1/agents/{name}/heartbeat", {"attempts": [], **offer}, 1)
        await asyncio.sleep(10)


if __name__ == "__main__":

    async def fleet(url: str, token: str, agents: int) -> None:
        await asyncio.gather(*(_idle_agent(url, token, number, agents) for number in range(agents)))

    uvloop.run(fleet(sys.argv[1], sys.argv[2], int(sys.argv[3])))
