"""The secrets that an agent keeps out of all that it sends, apart from a task's result and files."""

import os
import sys
from collections import deque
from collections.abc import Collection, Iterable, Iterator

from ..client.inside_attempt import AGENT_PID
from ..domain.secrets import is_onwards_secret, masked, masked_json, secrets_in, spellings
from ..protocol.wire import RawJson
from ..protocol.work import Ending, Error

_REMEMBERED = 500
_IN_A_RESULT = (
    "The step ran to its end, but its result holds one of the agent's secrets, so it cannot be stored as it is. Leave "
    "the secret out of the result, and fetch it outside the step. The step's record shows [hidden] in its place."
)


class AgentSecrets:
    """Those of the environment, and the latest that handlers have named. A later attempt may meet one again."""

    def __init__(self, named: Collection[str] = (), values: Iterable[str] = ()) -> None:
        if sys.platform == "win32":
            named = [name.upper() for name in named]  # As `os.environ` lists them there.
        self.names = tuple(named)
        self.fixed = {each for secret in (*secrets_in(os.environ, named), *values) for each in spellings(secret)}
        self.latest = deque[str](maxlen=_REMEMBERED)


class Secrets:
    """One attempt's. Iterating gives each spelling of each."""

    __slots__ = ("_of_agent", "_own")

    def __init__(self, of_agent: AgentSecrets, token: str = "") -> None:
        self._of_agent, self._own = of_agent, [token] if token else []

    def __iter__(self) -> Iterator[str]:
        return iter({*self._of_agent.fixed, *self._of_agent.latest.copy(), *self._own})

    @property
    def names(self) -> tuple[str, ...]:
        """The variables that the agent was told to hide."""
        return self._of_agent.names

    def add(self, secret: str) -> None:
        self._own += (new := spellings(secret).difference(self._own))
        self._of_agent.latest += new.difference(self._of_agent.latest.copy())

    def in_text(self, text: str) -> str:
        return masked(text, self)

    def in_json(self, value: RawJson) -> RawJson:
        text = masked_json(value.text, set(self))
        return value if text == value.text else RawJson.parse(text)

    def in_ending(self, ending: Ending) -> Ending:
        """The result is left as it is, since other tasks compute with it."""
        changes: dict[str, object] = {}
        if ending.error:
            changes["error"] = Error.of(**ending.error.model_dump() | {"message": self.in_text(ending.error.message)})
        if ending.note:
            changes["note"] = Ending(outcome="rejected", note=self.in_text(ending.note)).note
        if ending.evidence:
            changes["evidence"] = self.in_json(ending.evidence)
        return ending.model_copy(update=changes) if changes else ending

    def in_step(self, ending: Ending) -> Ending:
        """A workflow must not go on with a changed result unasked, so one that holds a secret becomes a failure.

        The changed result stays with it, for a person who resolves the step."""
        ending = self.in_ending(ending)
        if ending.result is None or (result := self.in_json(ending.result)) == ending.result:
            return ending
        error = Error.of(message=_IN_A_RESULT, type="bad_result", kind="permanent", effects="unknown")
        return Ending(outcome="failed", error=error).model_copy(update={"result": result})


def inherited_environment() -> dict[str, str]:
    """What a script starts with."""
    return {name: value for name, value in os.environ.items() if not is_onwards_secret(name)} | {
        AGENT_PID: str(os.getpid())
    }
