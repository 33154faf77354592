"""The scoped tokens of the simulation's agents. They expire, and the API's own authenticator judges each request."""

import asyncio
from itertools import count
from random import Random

from onward.api.auth import Authenticator
from onward.api.problems import HttpProblem
from onward.domain.scopes import Scope
from onward.engine.commands.access import create_token
from onward.store.tables.tokens import hashed
from onward.store.times import SECOND, maybe_instant

from . import mix


class AgentTokens:
    def __init__(self, world, seed):
        self.world, self.random, self.numbers = world, Random(f"tokens {seed}"), count(1)
        self.secrets, self.expiries, self.refused, self.latest = {}, {}, set(), 0
        """`latest` is the furthest that the clock has been. The log's time does not go back from there."""
        self.database = world.bench.database
        self.authenticator = Authenticator(self, "admin")

    def issue(self, scope):
        """Returns the caller. Only a token from the storm expires."""
        name, bench = f"{scope}-{next(self.numbers)}", self.world.bench
        expiry = self._log_time() + self.random.randint(5, 40) * SECOND if self.world.stormy else None
        command = create_token(name, "agent", None, "ann", Scope(**mix.AGENT_TOKENS[scope]), maybe_instant(expiry))
        token, self.secrets[name] = bench.run(command)
        if expiry:
            self.expiries[name] = self.world.evidence.expiries[name] = expiry
        return token.caller()

    def admits(self, name, is_under_way):
        """A request is judged once, when it arrives. One with no token's name is the admin's."""
        log_time = self._log_time()
        # A request that was let in may end later, and a clock that is set back makes a token work again.
        if name in self.expiries and (is_under_way or self.world.bench.clock.now < self.expiries[name]):
            self.world.evidence.expiries[name] = max(self.expiries[name], log_time)
        if name is None or is_under_way:
            return True
        self.authenticator.forget()  # Its cache goes by the real clock.
        try:
            return bool(asyncio.run(self.authenticator.identify(hashed(self.secrets[name]))))
        except HttpProblem:
            self.refused.add(name)
            return False

    def is_due_for_renewal(self, name):
        """Its agent goes on trying for some time. A restore loses the tokens, which has the same result."""
        return name in self.refused and (not self.world.stormy or self.random.random() < 0.25)

    def has_expired(self, name):
        return name in self.expiries and self.expiries[name] <= self.world.bench.clock.now

    async def read_urgently(self, query, *arguments):
        """As the authenticator's engine."""
        return self.world.bench.read(query, *arguments)

    def _log_time(self):
        self.latest = max(self.latest, self.world.bench.clock.now)
        return self.latest
