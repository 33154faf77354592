"""An operator who gives orders through the console's forms, over plain HTTP with a session cookie."""

from contextlib import ExitStack
from html.parser import HTMLParser

import httpx

from .history_checker import Ack

EVENTS = {"hold": "Held", "release": "Released", "cancel": "Cancelled", "resubmit": "Resubmitted"}
EVENTS |= {"approve": "Reviewed", "reject": "Reviewed", "resolve": "Resolved"}


class ConsoleOperator:
    def __init__(self, chaos):
        self.chaos, self.stack, self.done = chaos, ExitStack(), 0

    def connect(self, admin):
        token, self.sessions, self.sent = admin.create_token("console", "operator").token, [], []
        for server in self.chaos.servers:
            http = httpx.Client(base_url=server.url, trust_env=False, verify=False, timeout=5)
            assert self.stack.enter_context(http).post("/console/sign-in", data={"token": token}).status_code == 303
            self.sessions.append(http)

    def give(self, random, task, order):
        """Returns False if the page has no form for this order, at the version that it was decided on."""
        if order["action"] not in EVENTS or "changes" in order:
            return False
        http, action = random.choice(self.sessions), order["action"]
        if action == "resolve":
            action += ":redo" if "redo" in order else f":{order['outcome']}"
        about = {"version": str(task["version"]), "about_step": order.get("step")}
        for actions, hidden in _Forms(http.get("/console/task", params={"id": task["id"]}).text).found:
            if action in actions and all(hidden.get(name) == value for name, value in about.items()):
                self.chaos.evidence.note_order(task["id"], order)
                event = "StepResolved" if "step" in order else EVENTS[order["action"]]
                self.sent.append((http, hidden | {"action": action} | _typed(order), event))
                self._post(*self.sent[-1])
                return True
        return False

    def act(self, random):
        """Sends an old form again, as from a tab that was left open."""
        if self.sent and random.random() < 0.1:
            self._post(*random.choice(self.sent[-10:]))

    def is_done(self):
        return self.done > 0

    def close(self):
        self.stack.close()

    def _post(self, http, fields, event):
        if http.post("/console/act", data=fields).headers.get("location", "").endswith("notice=done"):
            self.chaos.evidence.acks.append(Ack(fields["id"], event))
            self.done += 1


def _typed(order):
    fields = {"redo": order.get("redo"), "force": order.get("force") and "on", "redo_step": order.get("redo_steps")}
    fields["redo_none"] = order.get("redo_steps") == [] and "on"
    return {name: value for name, value in fields.items() if value}


class _Forms(HTMLParser):
    """`found` has the actions and the hidden fields of each form of a page."""

    def __init__(self, page):
        super().__init__()
        self.found = [(set(), {})]
        self.feed(page)

    def handle_starttag(self, tag, attributes):
        given, (actions, hidden) = dict(attributes), self.found[-1]
        if tag == "form":
            self.found.append((set(), {}))
        elif given.get("name") == "action":
            actions.add(given.get("value"))
        elif given.get("type") == "hidden":
            hidden[given["name"]] = given.get("value")
