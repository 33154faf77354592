"""An order: charge the card, wait for the bank's webhook, ship, and refund if shipping fails.

    SHOP_URL=https://shop.example onward agent order:agent
    onward submit order --id order-812 --payload '{"cents": 4200, "address": "1 Long Road"}'

The webhook's receiver passes the bank's event on. A repeated event is kept only once:

    onward signal order-812 settled --key evt_91 --data '{"fee": 30}'

The shop takes `POST /charges/KEY`, `/parcels/KEY` and `/refunds/KEY`. It can look up a charge by its key, and it
ignores a repeated refund. It can do neither for a parcel, so if the agent dies while it ships, a person is asked.
"""

import os
from urllib.parse import quote

import httpx
from pydantic import BaseModel

from onward.agent import Agent, Context, StepFailed

agent = Agent(slots=4)


class Order(BaseModel):
    cents: int
    address: str


class Receipt(BaseModel):
    id: str


def address(what: str, ctx: Context) -> str:
    # Inside a step, the key is that step's own.
    return f"{os.environ['SHOP_URL']}/{what}/{quote(ctx.key, safe='')}"


def charge(cents: int, ctx: Context) -> Receipt:
    return httpx.post(address("charges", ctx), json={"cents": cents}).raise_for_status().json()


def find_charge(ctx: Context) -> object:
    reply = httpx.get(address("charges", ctx))
    return None if reply.status_code == 404 else reply.raise_for_status().json()


def ship(to: str, ctx: Context) -> Receipt:
    return httpx.post(address("parcels", ctx), json={"to": to}).raise_for_status().json()


def refund(paid: Receipt, ctx: Context) -> None:
    httpx.post(address("refunds", ctx), json={"charge": paid.id}).raise_for_status()


@agent.workflow("order")
def order(order: Order, ctx: Context) -> dict[str, object]:
    paid = ctx.step("charge", charge, order.cents, verify=find_charge)
    settled = ctx.wait_for("settled")
    try:
        parcel = ctx.step("ship", ship, order.address)
    except StepFailed:
        # Only a known failure gets here. If the parcel may have left, the task is in doubt instead.
        ctx.step("refund", refund, paid, idempotent=True)
        return {"refunded": paid.id, "settled": settled}
    return {"parcel": parcel.id, "settled": settled}


if __name__ == "__main__":
    agent.run()
