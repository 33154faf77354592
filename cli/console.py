"""`onward open`."""

import sys
from typing import Annotated

import typer

from ..client import Client
from .common import AsJson, Token, Url, say, warn
from .output import print_json


def open_console(
    browser: Annotated[bool, typer.Option(help="On a terminal, also open it in a browser.")] = True,
    as_json: AsJson = False,
    url: Url = None,
    token: Token = None,
) -> None:
    """Print a link that signs you in to the web console."""
    with Client(url, token) as client:
        link = client.connection.url + client.sign_in_link().path
    if as_json:
        return print_json({"url": link})
    say(link)
    warn("It works once, within ten minutes.")
    if browser and sys.stdout.isatty():
        typer.launch(link)
    return None
