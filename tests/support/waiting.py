import time


def until(look, timeout=30, what=None):
    """Wait until `look()` is true, and return its value."""
    deadline = time.monotonic() + timeout
    while not (seen := look()):
        assert time.monotonic() < deadline, f"gave up waiting for {what or look}"
        time.sleep(0.02)
    return seen


def until_status(client, task_id, *statuses):
    def look():
        task = client.get(task_id)
        return task if task.status in statuses else None

    return until(look, what=f"{task_id} to be {statuses}")
