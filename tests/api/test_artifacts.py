import socket
from io import BytesIO
from random import Random

import pytest

from onward.client import OnwardError, Refused
from onward.domain.task import artifacts as rules
from onward.store.tables.artifacts import CHUNK_BYTES
from support.sql import sql
from support.waiting import until
from support.workbench import FakeClock

LARGE = Random(0).randbytes(2 * CHUNK_BYTES + 1)


def running(server, **task):
    server.client.submit("job", id="t", **task)
    return server.start_one().attempt_id


def upload(server, attempt_id, name, content=b"x"):
    return server.http.post("/v1/tasks/t/artifacts", params={"attempt_id": attempt_id, "name": name}, content=content)


def files(server):
    found = {}
    for each in server.client.list_artifacts("t").items:
        server.client.download_artifact("t", each, content := BytesIO())
        found[each.name] = content.getvalue()
    return found


def chunks(server):
    return sql(server.database_url, "SELECT count(*) FROM onward_artifact_chunks")[0][0]


def begin_upload(server, attempt_id, size, sent):
    link = socket.create_connection(("127.0.0.1", server.http.base_url.port), timeout=30)
    head = f"POST /v1/tasks/t/artifacts?attempt_id={attempt_id}&name=big HTTP/1.1\r\nHost: x\r\n"
    link.sendall(f"{head}Authorization: Bearer {server.token}\r\nContent-Length: {size}\r\n\r\n".encode() + sent)
    return link


def test_files_come_back_whole_and_a_repeat_is_stored_once(server):
    attempt_id = running(server)
    given = {"big": LARGE, "empty": b"", "even": LARGE[:CHUNK_BYTES], "截图/a b?#%2F+.png": b"\0\xff"}
    assert [upload(server, attempt_id, *each).status_code for each in given.items()] == [201] * 4
    stored = chunks(server)
    assert server.client.upload_artifact("t", attempt_id, "big", BytesIO(LARGE)).size == len(LARGE)
    assert upload(server, attempt_id, "big", LARGE[::-1]).json()["code"] == "already_exists"
    assert (files(server), chunks(server)) == (given, stored)
    first = server.http.get("/v1/tasks/t/artifacts", params={"limit": 3}).json()
    assert [each.name for each in server.client.list_artifacts("t", cursor=first["next_cursor"]).items] == [*given][3:]


def test_a_download_is_never_a_page(sqlite_server):
    upload(sqlite_server, running(sqlite_server), 'a/报";x.html', b"<script></script>")
    headers = sqlite_server.http.get("/v1/tasks/t/artifacts/1/a/报%22;x.html").headers
    assert (
        headers["content-disposition"] == "attachment; filename=\"___x.html\"; filename*=UTF-8''%E6%8A%A5%22%3Bx.html"
    )
    assert (headers["content-type"], headers["x-content-type-options"]) == ("application/octet-stream", "nosniff")
    assert headers["content-security-policy"].startswith("sandbox;")


def test_bad_names_and_requests_are_refused(server):
    attempt_id = running(server)
    for name in (
        "",
        "..",
        "../x",
        "a/../../x",
        "/x",
        "a//b",
        "a/",
        "..\\x",
        "C:x",
        "a\0",
        "a\n",
        "é" * 128,
        "a/" * 251,
    ):
        assert upload(server, attempt_id, name).json()["errors"][0]["field"] == "name", name
    assert upload(server, attempt_id, "x", iter([b"x"])).status_code == 411
    for path in ("t/artifacts/1/%00", f"t/artifacts/{10**30}/x", "t/artifacts/1/x", "nobody/artifacts"):
        assert server.http.get(f"/v1/tasks/{path}").status_code == 404
    assert server.http.get("/v1/tasks/t/artifacts?cursor=x").status_code == 422
    assert files(server) == {}


def test_limits_are_refused_before_the_body_is_sent(server, monkeypatch):
    attempt_id = running(server)
    with begin_upload(server, attempt_id, rules.MAX_FILE_BYTES + 1, b"") as link:
        assert link.recv(12) == b"HTTP/1.1 413"
    monkeypatch.setattr(rules, "MAX_FILES", 2)
    monkeypatch.setattr(rules, "MAX_ATTEMPT_BYTES", 3)
    sent = [("a", b"12"), ("b", b"12"), ("b", b"1"), ("c", b""), ("a", b"12")]
    assert [upload(server, attempt_id, *each).status_code for each in sent] == [201, 413, 201, 413, 200]


def test_a_half_finished_upload_is_never_listed_and_leaves_nothing(server):
    attempt_id = running(server)
    with begin_upload(server, attempt_id, len(LARGE), LARGE[: CHUNK_BYTES + 1]):
        until(lambda: chunks(server))
        assert (files(server), server.http.get("/v1/tasks/t/artifacts/1/big").status_code) == ({}, 404)
    until(lambda: not chunks(server))


def test_a_later_upload_takes_over_from_one_that_hangs(server):
    attempt_id = running(server)
    with begin_upload(server, attempt_id, len(LARGE), LARGE[: CHUNK_BYTES + 1]) as link:
        until(lambda: chunks(server))
        assert upload(server, attempt_id, "big", b"new").status_code == 201
        link.sendall(LARGE[CHUNK_BYTES + 1 :])
        assert link.recv(12) == b"HTTP/1.1 409"
    assert (files(server), chunks(server)) == ({"big": b"new"}, 1)


def test_an_upload_that_was_left_for_an_hour_is_swept(start_server, database_url):
    server = start_server(database_url, clock := FakeClock())
    attempt_id = running(server)
    with begin_upload(server, attempt_id, 20 * CHUNK_BYTES, bytes(10 * CHUNK_BYTES + 1)):
        until(lambda: chunks(server) == 10)
        clock.advance(3601)
        upload(server, attempt_id, "other")
        assert (files(server), chunks(server)) == ({"other": b"x"}, 1)


def test_an_attempt_uploads_until_an_hour_after_its_end(start_server, database_url):
    server = start_server(database_url, clock := FakeClock())
    attempt_id = running(server)
    server.client.cancel("t", reason="enough")
    assert upload(server, attempt_id, "last-words").status_code == 201
    with pytest.raises(Refused):
        server.client.finish("t", attempt_id)
    assert upload(server, attempt_id, "slow").status_code == 201
    clock.advance(3601)
    assert {upload(server, each, "late").json()["code"] for each in (attempt_id, "unknown")} == {"stale_attempt"}


def test_damage_is_noticed_on_download(server):
    upload(server, running(server), "a")
    sql(server.database_url, "UPDATE onward_artifacts SET sha256 = '00'")
    with pytest.raises(OnwardError, match="does not match its SHA-256"):
        files(server)


def test_export_restore_and_purge_cover_them(server, dialect, new_database, start_server, tmp_path):
    attempt_id = running(server)
    upload(server, attempt_id, "big", LARGE)
    server.client.finish("t", attempt_id)
    other = new_database("sqlite" if dialect == "postgres" else "postgres")
    for *command, url in (
        ("export", tmp_path / "all.jsonl", server.database_url),
        ("restore", tmp_path / "all.jsonl", other),
        ("purge", "t", "--yes", server.database_url),
    ):
        done = server.onward(*command, "--database", url)
        assert done.returncode == 0, done.stderr
    assert (files(start_server(other)), files(server), chunks(server)) == ({"big": LARGE}, {}, 0)
