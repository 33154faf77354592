"""The lock keeps writers apart, and the version catches a writer whose cache is wrong all the same."""

import logging

from onward.engine.writer.cache import AggregateCache


def test_the_writer_reloads_and_decides_again(start_server, database_url, monkeypatch, caplog):
    monkeypatch.setattr(AggregateCache, "catch_up", lambda *_: None)
    one, other = start_server(database_url), start_server(database_url)
    one.client.submit("job", id="t")
    other.client.amend("t", {"priority": 5})

    with caplog.at_level(logging.WARNING):
        held = one.client.hold("t")
    assert (held.version, held.priority, held.held) == (3, 5, True)
    assert "decided again" in caplog.text

    # The second decision may differ from the first.
    other.client.cancel("t")
    assert one.http.post("/v1/tasks/t/release").json()["code"] == "wrong_state"
    assert one.types("t") == ["Submitted", "Amended", "Held", "Cancelled"]
