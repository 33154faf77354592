"""The jobs that the demo's agents run. Each is an ordinary script, and imports nothing of Onward."""

import json
import os
import sys
import time
from pathlib import Path
from typing import Any


def _leave(result: object) -> None:
    Path(os.environ["ONWARD_RESULT_FILE"]).write_text(json.dumps({"result": result}), encoding="utf-8")


def count_words(payload: dict[str, Any]) -> None:
    words = payload["text"].split()
    print(f"counting {len(words)} words")
    _leave({"words": len(words), "longest": max(words, key=len)})


def develop(payload: dict[str, Any]) -> None:
    print(f"working on {payload['title']}")
    with Path("work-done.txt").open("a", encoding="utf-8") as ledger:
        ledger.write(os.environ["ONWARD_TASK_ID"] + "\n")


def ui_test(payload: dict[str, Any] | None) -> None:
    time.sleep((payload or {}).get("seconds", 0))
    print("40 checks passed")


if __name__ == "__main__":
    globals()[sys.argv[1].replace("-", "_")](json.load(sys.stdin.buffer))
