import json

import pytest

from onward.cli.common import BadUse
from onward.cli.tables.options import SourceOptions
from onward.cli.tasks.submit_rows import read_submissions
from onward.importer.sources.source import SourceError
from onward.protocol.wire import RawJson


@pytest.fixture
def read(tmp_path):
    def read(text):
        (tmp_path / "tasks").write_text(text, encoding="utf-8")
        return read_submissions(str(tmp_path / "tasks"), SourceOptions(), {})

    return read


def test_a_spreadsheet_is_submitted_and_a_refusal_names_its_row(sqlite_server):
    table = (
        "Nightly\n\nID;Kind;Labels;After;Priority;Idempotent;Timeout;Max Attempts;Not Before;Payload\n"
        '007;测试;linux, chrome;;5;Yes;10 min;2;2099/1/31 9:00;"{""n"": 1}"\n'
        "008;;;007;;FALSE;0:01:30;;;\n"
        "a/b;;;;;;;;;\n"
    )
    done = sqlite_server.onward("submit", "other", "--file", "-", "--timezone", "Asia/Shanghai", input=table)
    assert (done.returncode, "Submitted 2 tasks" in done.stdout, "Row 6" in done.stderr) == (1, True, True), done
    first, second = map(sqlite_server.client.get, ("007", "008"))
    assert (first.kind, sorted(first.labels), first.payload) == ("测试", ["chrome", "linux"], {"n": 1})
    assert (first.priority, first.idempotent, first.timeout, first.retry.max_attempts) == (5, True, 600, 2)
    assert first.not_before.isoformat() == "2099-01-31T01:00:00+00:00"
    assert (second.kind, list(second.after), second.idempotent, second.timeout) == ("other", ["007"], False, 90)


@pytest.mark.parametrize("cell", ["a,b", "a; b", "a|b", "a，b", '["a", "b"]', "['a', 'b']", "{a,b}"])
def test_lists_as_people_write_them(read, cell):
    assert read(f"kind\ttags\nx\t{cell}\n")[2]["tags"] == ["a", "b"]


def test_every_bad_cell_is_named_and_nothing_is_sent(read):
    with pytest.raises(BadUse, match=r"(?s)row 2, priority.*row 3, payload.*row 4, not_before.*--timezone"):
        read("kind,priority,payload,not_before\nx,high,,\nx,1,{oops,\nx,,,2099-01-01 09:00\n")


def test_an_unknown_column_gets_a_suggestion(read):
    with pytest.raises(SourceError, match="column Priorty: unknown field; did you mean priority"):
        read("kind,Priorty\nx,1\n")


def test_json_keeps_its_own_meaning(read):
    task = {"kind": "x", "assignee": "", "payload": '{"a": 1}', "stages": [{"name": "dev"}]}
    assert read(json.dumps(task)) == {1: task | {"payload": RawJson.of('{"a": 1}')}}


def test_a_payload_is_exact(read):
    tasks = read('kind\tpayload\nx\t{"n": 1e400}\nx\t007\nx\t1.10\n')
    assert [each["payload"].text for each in tasks.values()] == ['{"n": 1e400}', '"007"', "1.10"]


@pytest.mark.parametrize(
    "cell", ["1500.5", "1500,5", "1,500.50", "1\xa0500,5", "1.5005E+03", "１５００．５", "0:25:00.5"]
)
def test_numbers_as_spreadsheets_show_them(read, cell):
    assert read(f"kind\ttimeout\nx\t{cell}\n")[2]["timeout"] == 1500.5
