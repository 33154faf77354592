import time


def until(look, timeout=30, what=None):
    """Wait until `look()` is true, and return its value."""
    start = time.monotonic()
    while not (seen := look()):
        waited = time.monotonic() - start
        assert waited < timeout, f"gave up waiting for {what or look}"
        time.sleep(min(0.02 + waited / 10, 0.1))  # Each look takes time from what it waits for.
    return seen


def until_status(client, task_id, *statuses):
    def look():
        task = client.get(task_id)
        return task if task.status in statuses else None

    return until(look, what=f"{task_id} to be {statuses}")
