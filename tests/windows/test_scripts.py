from support.waiting import until


def test_a_script_gives_output_progress_a_result_and_a_file(windows):
    client = windows.client
    client.submit("script", {"do": "succeed", "text": "größe 任务"}, id="good")
    until(lambda: client.get("good").progress == {"done": 1}, what="the progress")
    (windows.folder / "good.go").touch()
    task = client.wait("good", 60)
    assert (task.status, task.result) == ("succeeded", "größe 任务")
    assert windows.log("good") == "out größe 任务\r\nerr a & b\r\n"
    windows.onward("artifacts", "good", "--download", "saved")
    assert [each.read_bytes() for each in (windows.folder / "saved").rglob("kept.bin")] == [b"\r\n\x1a\n"]


def test_a_script_that_fails_shows_no_secret(windows):
    task = windows.run("script", {"do": "fail"})
    assert task.status == "failed"
    assert task.attempts[-1].error.message == "The script exited with status 3.\n[hidden] [hidden] [hidden]\nNone"
    assert windows.log(task.id) == "[hidden] [hidden] [hidden]\r\nNone\r\n"


def test_a_script_that_crashes_is_in_doubt(windows):
    task = windows.run("script", {"do": "crash"})
    assert (task.status, task.attempts[-1].error.type) == ("in_doubt", "killed")
    assert "0xC0000005" in task.attempts[-1].error.message


def test_what_a_script_leaves_is_ended_before_the_report(windows):
    task = windows.run("script", {"do": "leave"})
    assert not windows.family(task.id)
    assert task.status == "succeeded"


def test_a_script_can_submit_with_its_token_but_cannot_operate(windows):
    task = windows.run("script", {"do": "use token"})
    assert "exited with status 2" in task.attempts[-1].error.message
    assert [event.actor for event in windows.client.history("own").items] == [f"task/{task.key}"]


def test_a_read_back_that_is_killed_does_not_mean_absent(windows):
    task = windows.run("post", {"do": "fail"})
    assert (task.status, task.evidence) == ("succeeded", "the post")
    assert "[hidden]" not in windows.log(task.id)
