import json
from io import BytesIO

import pytest

from onward.domain.errors import Invalid
from onward.domain.task.artifacts import local_parts


@pytest.fixture
def onward(sqlite_server):
    client = sqlite_server.client
    client.submit("job", id="t", stages=[{"name": "a"}, {"name": "b"}])
    for files in ({"report": b"old", "shots/登录.png": b"png"}, {"report": b"new"}):
        attempt_id = sqlite_server.start_one().attempt_id
        for name, content in files.items():
            client.upload_artifact("t", attempt_id, name, BytesIO(content))
        client.finish("t", attempt_id)
    return lambda *arguments: sqlite_server.onward("artifacts", "t", *arguments)


def held(folder):
    return {each.relative_to(folder).as_posix(): each.read_bytes() for each in folder.rglob("*") if each.is_file()}


def test_the_newest_file_has_the_plain_name_and_a_download_can_be_repeated(onward, tmp_path):
    assert [each["name"] for each in json.loads(onward("--attempt", 2, "--json").stdout)["items"]] == ["report"]
    assert [onward("--download", tmp_path / "out").returncode for _ in range(2)] == [0, 0]
    assert held(tmp_path / "out") == {"report": b"new", "attempt-1/report": b"old", "shots/登录.png": b"png"}


def test_nothing_is_overwritten_or_written_through_a_link(onward, tmp_path):
    out, elsewhere = tmp_path / "out", tmp_path / "elsewhere"
    out.mkdir(), elsewhere.mkdir()
    (out / "report").write_bytes(b"own")
    (out / "shots").symlink_to(elsewhere)
    done = onward("--download", out)
    assert (done.returncode, held(out), held(elsewhere)) == (1, {"report": b"own", "attempt-1/report": b"old"}, {})
    assert "exists, with other content" in done.stderr and "a link would take it out" in done.stderr


@pytest.mark.parametrize(
    ("name", "on_windows"),
    [
        ("logs/nul.txt", ["logs", "%6Eul.txt"]),
        ("COM1", ["%43OM1"]),
        ("console.log", ["console.log"]),
        ("a/D:x", ["a", "D%3Ax"]),
        ("12:30?.png", ["12%3A30%3F.png"]),
        (".. /x.", ["..%20", "x%2E"]),
    ],
)
def test_names_that_windows_would_misread_are_escaped_there(name, on_windows):
    assert (local_parts(name, windows=True), local_parts(name, windows=False)) == (on_windows, name.split("/"))


@pytest.mark.parametrize("name", ["../x", "/x", "C:/x", "a\\..\\..\\x"])
def test_the_servers_names_are_not_trusted(name):
    with pytest.raises(Invalid):
        local_parts(name, windows=False)
