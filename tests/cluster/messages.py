"""Follows the signals that starts bring. Each has a number of its own, which names its step."""

import json
from collections import Counter, defaultdict

from tests.support.history import name_of
from tidegate.schemas import records as r

FIRST_MESSAGE = 1000  # the op `signal` sends less
HANDLE = "handle "


class Messages:
    def __init__(self):
        self.read = set()  # by any execution, also one whose reports no longer counted

    def violations(self, history):
        handlers, statuses = defaultdict(set), defaultdict(set)
        for it in history.ledger("step"):
            handlers[it.detail["name"]].add(it.subject)
        for it in history.seen(r.Receipt):
            statuses[name_of(it)].add(it.status)
        letters = [it for it in history.seen(r.DeadLetter) if it.partition < 0]
        given_up = Counter(_number(json.loads(it.value)) for it in letters if it.topic == "starts")
        for name, (sent, *_) in history.starts.items():
            number, runs = _number(sent.fields), handlers[f"{HANDLE}{_number(sent.fields)}"]
            if number is None or history.erased_between(name[2], 0, float("inf")):
                continue
            if len(runs) + given_up[number] > 1:
                yield f"message {number} has the runs {runs} and {given_up[number]} dead letters"
            if number in self.read and not statuses[name] & {"admitted", "skipped"}:
                yield f"message {number} was read, and its start is {statuses[name]}"
            if "skipped" in statuses[name] and number not in self.read and not given_up[number]:
                yield f"message {number} of the skipped start {name} is lost"


def _number(start):
    return start.get("signal", {}).get("payload")
