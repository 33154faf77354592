"""What an import must use or ask about, because a guess would run or lose a task."""

import json
from datetime import datetime

import openpyxl
import pytest
from openpyxl.utils.datetime import MAC_EPOCH

from onward.importer.sources.source import SourceError
from support.task_tables import database, inspected, planned, table

PAST, FUTURE = "2026-11-01T01:00:00Z", "2030-01-01T00:00:00Z"


@pytest.mark.parametrize(
    ("column", "value", "option"),
    [
        ("go_after", FUTURE, "not_before=go_after"),
        ("x", "5 Jan 2030", "not_before=x"),
        ("x", "01/02/2030", "not_before=x"),
        ("visible_ms", "1893456000000", "not_before=visible_ms"),
        ("x", "2030-03-01 10:00 EST", "not_before=x"),
        ("x", "1. März 2030 10:00", "not_before=x"),
        ("x", "/Date(1893456000000)/", "not_before=x"),
        *(("x", value, "not_before=x") for value in ("1893456000", "1893456000000", "1893456000.5", "1.89346E+12")),
        *(("x", value, "not_before=x") for value in ("20270301", "20270301.0", "2027030110", "202703011000")),
        *(("valid", value, "not_before=valid") for value in ("99991231", "9999999999", "253402300799000")),
        ("wake_nano", "1893456000000000000", "not_before=wake_nano"),
        ("due_date_key", "20270301", "not_before=due_date_key"),
        ("delay_ms", "1200000000", "not_before=delay_ms"),
        ("delay_time", "30000", "not_before=delay_time"),
        ("run_time", "18:30", "not_before=run_time"),
        ("processed_at", PAST, "started_at=processed_at"),
        ("countdown", "600", "not_before=countdown"),
        ("picked_up", PAST, "started_at=picked_up"),
        ("start_ms", "1793494800000", "started_at=start_ms"),
        ("extra_args", "--dry-run", "payload=payload+extra_args"),
        ("extra", '"{""dry_run"": true}"', "payload=payload+extra"),
    ],
)
def test_an_unmapped_value_that_would_change_the_run_is_a_question(tmp_path, column, value, option):
    path = table(tmp_path, f"id,kind,status,payload,{column}", f"a,x,pending,[1],{value}", f"b,x,done,[1],{value}")
    plan = planned(path)
    assert list(plan.tasks) == ["b"] and inspected(path)[0]["unmapped_value"].ids == ["a"]
    assert f"--map {option}. If it has no effect, add --ignore {column}." in plan.findings["unmapped_value"].fix
    assert column in planned(path, ignored=[column]).tasks["a"]["source_rows"][0]


@pytest.mark.parametrize(
    ("column", "value"),
    [
        *(("updated_at", PAST), ("amount", "50000.50"), ("options", "{}"), ("delay", "0")),
        *(("x", value) for value in ("1700000000", "20250301", "50000", "13800138000", "12345678")),
        *((name, "1893456000") for name in ("user_id", "userid", "run_id", "approvalId", "phone", "size_bytes")),
        *((name, "20270301") for name in ("invoice_no", "id_user", "schedule_key", "订单号")),
        ("lock_id", "1793494800"),
        ("delayed_until", "1700000000"),
    ],
)
def test_other_unmapped_values_are_not(tmp_path, column, value):
    assert not planned(table(tmp_path, f"id,kind,status,payload,{column}", f"a,x,pending,[1],{value}")).findings


def test_turning_a_field_off_does_not_run_a_task_early(tmp_path):
    path = table(tmp_path, "id,kind,status,run_at", f"a,x,pending,{FUTURE}", "b,x,pending,9999-12-31T00:00Z")
    assert "or none" not in planned(path).findings["unusable_time"].fix
    assert planned(path, columns=["not_before="]).findings["unmapped_value"].ids == ["a", "b"]


def test_args_and_kwargs_are_both_the_payload(tmp_path):
    path = table(tmp_path, "id,kind,status,args,kwargs", 'k1,pay,pending,[42],"{""dry_run"": true}"')
    assert planned(path).tasks["k1"]["payload"] == {"args": [42], "kwargs": {"dry_run": True}}
    assert list(planned(path, columns=["payload=args"]).findings) == ["unmapped_value"]


def test_a_pending_row_that_has_started_is_in_doubt(tmp_path):
    path = table(tmp_path, "id,kind,status,started_at,dev", f"a,x,pending,{PAST},", f"b,x,retry,{PAST},")
    assert [task["status"] for task in planned(path).tasks.values()] == ["in_doubt", "pending"]


def test_a_twin_keeps_the_delay(tmp_path):
    path = table(tmp_path, "id,kind,status,run_at", "a,x,retry,", f"a,x,pending,{FUTURE}")
    assert planned(path).tasks["a"]["not_before"] == FUTURE


@pytest.mark.parametrize(
    "id", ["1.23457E+17", '"1,23457E+17"', "1e+21", "123456789012345000", "1.000", "1234567890123456.0"]
)
def test_an_id_that_a_spreadsheet_changed_is_a_question(tmp_path, id):
    path = table(tmp_path, "id,kind,status", f"{id},pay,done", f"{id},pay,pending")
    for read in (planned, inspected):
        with pytest.raises(SourceError, match=r"row 2: a spreadsheet .*--exact-ids"):
            read(path)
    assert len(planned(path, reading={"exact_ids": True}).tasks) == 1


def test_a_long_id_in_a_numeric_cell_is_a_question(tmp_path):
    book = openpyxl.Workbook()
    for row in (["id", "status"], [123456789012345, "done"], [1234567890123456, "done"]):
        book.active.append(row)
    book.save(tmp_path / "t.xlsx")
    with pytest.raises(SourceError, match="row 3: a spreadsheet"):
        planned(tmp_path / "t.xlsx")


def test_ids_that_only_look_odd_are_kept(tmp_path):
    ids = ["123456789012345000", "123456789012345678", "12e3", "1.100"]
    assert list(planned(table(tmp_path, "id,status", *(f"{id},done" for id in ids))).tasks) == ids
    script = "CREATE TABLE t (id, status); INSERT INTO t VALUES (123456789012345000, 'done')"
    assert list(planned(database(tmp_path, script)).tasks) == ids[:1]


def test_a_priority_with_two_readings_is_refused(tmp_path):
    plan = planned(table(tmp_path, "id,status,p", "a,done,1.000", "b,done,5.0"), columns=["priority=p"])
    assert (plan.findings["unusable_priority"].ids, plan.tasks["b"]["priority"]) == (["a"], 5)


def test_a_repeated_hour_keeps_the_order_and_is_no_due_time(tmp_path):
    lines = "a,x,done,2026-10-25 02:50,2026-10-25 02:10,", "b,x,pending,,,2027-10-31 02:30"
    plan = planned(table(tmp_path, "id,kind,status,started_at,finished_at,run_at", *lines), "Europe/Berlin")
    assert [plan.tasks["a"][name][11:16] for name in ("started_at", "finished_at")] == ["00:50", "01:10"]
    assert plan.findings["unusable_time"].ids == ["b"]


def test_bars_separate_labels_as_in_a_submitted_file(tmp_path):
    tasks = planned(table(tmp_path, "id,status,labels", "a,done,x|y", 'b,done,"[""x|y""]"')).tasks
    assert (tasks["a"]["labels"], tasks["b"]["labels"]) == (["x", "y"], ["x|y"])


def test_damage_is_judged_by_most_tasks_of_the_same_kind(tmp_path):
    lines = ["1,ui,done,gpu", "2,ui,done,gpu", "3,ui,done,", "4,mail,done,", "a,ui,pending,", "b,mail,pending,"]
    assert planned(table(tmp_path, "id,kind,status,labels", *lines)).findings["damaged_record"].ids == ["a"]


@pytest.mark.parametrize(
    ("column", "value"),
    [("state", "done"), ("is_deleted", "1"), ("enabled", "false"), ("depends_on", "b"), ("timezone", "Asia/Tokyo")],
)
def test_a_condition_that_cannot_be_carried_over_is_a_question(tmp_path, column, value):
    path = table(tmp_path, f"id,kind,status,payload,{column}", f"a,x,pending,[1],{value}")
    assert f"--ignore {column}" in planned(path).findings["unmapped_value"].fix
    assert list(planned(path, ignored=[column]).tasks) == ["a"]


def test_rows_with_one_id_and_two_payloads_are_not_merged(tmp_path):
    rows = ["a,x,done,[1]", "a,x,pending,[2]", "b,x,done,[1]", "b,x,pending,[ 1 ]", "b,x,pending,"]
    plan = planned(table(tmp_path, "id,kind,status,payload", *rows))
    assert (list(plan.tasks), plan.findings["payloads_differ"].ids) == (["b"], ["a"])
    assert planned(table(tmp_path, "id,kind,status,to", *rows)).findings["rows_disagree"].ids == ["a"]


def test_of_several_due_times_the_latest_counts(tmp_path):
    path = table(tmp_path, "id,kind,status,run_at", f"a,x,pending,{PAST}", f"a,x,pending,{FUTURE}")
    assert planned(path).tasks["a"]["not_before"] == FUTURE
    path = table(tmp_path, "id,kind,status,run_at,retry_at", f"a,x,retry,{PAST},{FUTURE}")
    assert "--map not_before=run_at+retry_at" in planned(path).findings["unmapped_value"].fix
    assert planned(path, columns=["not_before=run_at+retry_at"]).tasks["a"]["not_before"] == FUTURE


def test_a_message_on_a_row_that_has_not_run_is_a_question(tmp_path):
    path = table(tmp_path, "id,kind,status,to,message", "a,sms,pending,bob,Your code")
    assert planned(path).findings["unmapped_value"].ids == ["a"]
    assert planned(path, columns=["message="]).tasks["a"]["payload"] == {"to": "bob", "message": "Your code"}
    assert planned(path, columns=["message=message"]).tasks["a"]["message"] == "Your code"


def test_a_pending_row_with_a_result_is_in_doubt(tmp_path):
    path = table(tmp_path, "id,kind,status,result", "a,x,pending,sent", "b,x,pending,{}")
    assert [task["status"] for task in planned(path).tasks.values()] == ["in_doubt", "pending"]


def test_broken_json_is_no_payload_for_a_task_that_will_run(tmp_path):
    rows = ['a,x,pending,"{""a"":""cut of"', "b,x,pending,{'a': 1}", "c,x,pending,[urgent] call", "d,x,done,{'a': 1}"]
    path = table(tmp_path, "id,kind,status,payload", *rows)
    assert planned(path).findings["unusable_payload"].ids == ["a", "b"]
    assert len(planned(path, ignored=["payload"]).tasks) == 4


def test_a_merged_cell_counts_for_each_row_that_it_spans(tmp_path):
    book = openpyxl.Workbook()
    for row in (["id", "status", "run_at"], ["a", "pending", FUTURE], ["b", "pending"], ["c", "pending"]):
        book.active.append(row)
    book.active.merge_cells("C2:C3")
    book.save(tmp_path / "t.xlsx")
    assert [each.get("not_before") for each in planned(tmp_path / "t.xlsx").tasks.values()] == [FUTURE, FUTURE, None]


def test_digits_alone_and_dates_with_dots(tmp_path):
    values = ["202703011000", "05.08.2027 10:00", "12/25/2027 10:00", "2027030110", "639400000000000000"]
    plan = planned(table(tmp_path, "id,status,run_at", *(f"t{n},pending,{each}" for n, each in enumerate(values))))
    assert [each["not_before"][:13] for each in plan.tasks.values()] == [
        "2027-03-01T10",
        "2027-08-05T10",
        "2027-12-25T10",
    ]
    assert plan.findings["unusable_time"].ids == ["t3", "t4"]


def test_a_1904_workbook_counts_days_from_1904(tmp_path):
    book = openpyxl.Workbook()
    book.epoch = MAC_EPOCH
    book.active.append(["id", "kind", "status", "run_at", "go_after"])
    for number, due in enumerate([46022.5, "46022.5", datetime.fromisoformat("2030-01-01T12:00")]):
        book.active.append([f"t{number}", "x", "pending", due])
    book.active.append(["unmapped", "x", "pending", None, 46022])
    book.save(tmp_path / "t.xlsx")
    plan = planned(tmp_path / "t.xlsx")
    assert [each["not_before"] for each in plan.tasks.values()] == ["2030-01-01T12:00:00Z"] * 3
    assert plan.findings["unmapped_value"].ids == ["unmapped"]


def documents(folder, *records):
    return table(folder, *(json.dumps({"kind": "x", "status": "pending"} | each) for each in records), name="t.json")


@pytest.mark.parametrize("names", [("_id", "id"), ("id", "_id")])
def test_a_mongodb_export_with_two_ids_is_a_question(tmp_path, names):
    records = [{"_id": f"65a1b2c3d4e5f60718293a4{last}", "id": "a", "payload": [1]} for last in "bc"]
    path = documents(tmp_path, *({name: each[name] for name in (*names, "payload")} for each in records))
    for read in (planned, inspected):
        with pytest.raises(SourceError, match=f"could be in {names[0]} or {names[1]}.*--map id=COLUMN"):
            read(path)
    assert list(planned(path, columns=["id=id"]).tasks) == ["a"]
    assert list(planned(path, columns=["id=_id"]).tasks) == [each["_id"] for each in records]
    with pytest.raises(SourceError, match="no column 'ID'"):
        planned(path, columns=["id=ID"])


@pytest.mark.parametrize(("field", "names"), [("status", "_status,Status"), ("not_before", "status,runAt,run_at")])
def test_any_field_with_two_columns_of_one_name_is_a_question(tmp_path, field, names):
    with pytest.raises(SourceError, match=f"--map {field}=COLUMN"):
        planned(table(tmp_path, f"id,{names}", "a" + ",done" * len(names.split(","))))


@pytest.mark.parametrize("due", [FUTURE, "2030-01-01 00:00Z", 1893456000000, {"$numberLong": "1893456000000"}])
def test_a_mongodb_date_is_a_time(tmp_path, due):
    path = documents(tmp_path, {"_id": "a", "payload": [1], "wake": {"$date": due}, "updatedAt": {"$date": PAST}})
    assert "--map not_before=wake" in planned(path).findings["unmapped_value"].fix
    assert planned(path, columns=["not_before=wake"]).tasks["a"]["not_before"] == FUTURE


@pytest.mark.parametrize(
    ("meta", "field"),
    [
        ({"eta": FUTURE}, "not_before"),
        ({"retry": [{"next": {"$date": 1893456000000}}]}, "not_before"),
        ([FUTURE], "not_before"),
        ({"inner": json.dumps({"countdown": 600})}, "not_before"),
        ({"worker": {"picked_up_at": PAST}}, "started_at"),
        ({"created": PAST, "user_id": 1893456000, "tries": 3, "note": "[not JSON"}, None),
    ],
)
def test_a_time_inside_a_json_value_is_noticed(tmp_path, meta, field):
    path = documents(tmp_path, {"_id": "a", "status": "pending", "payload": {"at": FUTURE}, "meta": meta})
    finding = planned(path).findings.get("unmapped_value")
    assert f"--map {field}=COLUMN" in finding.fix if field else finding is None


@pytest.mark.parametrize("second", ["id,queue,kind,status", "id,status", "job_id,type,queue_name,state"])
@pytest.mark.parametrize("read", [planned, inspected])
def test_a_second_header_that_differs_is_a_question(tmp_path, read, second):
    path = table(tmp_path, "id,kind,queue,status", "a,mail,q,pending", second, "b,q,mail,pending")
    with pytest.raises(SourceError, match=r"line 3: .* looks like a header"):
        read(path)


def test_a_second_header_in_a_sheet_is_a_question(tmp_path):
    book = openpyxl.Workbook()
    for row in (["id", "kind", "status"], [1, "x", "done"], ["kind", "id", "status"], ["x", 2, "done"]):
        book.active.append(row)
    book.save(tmp_path / "t.xlsx")
    with pytest.raises(SourceError, match=r"row 3: .* looks like a header"):
        planned(tmp_path / "t.xlsx")


def test_a_record_may_hold_the_names_of_columns(tmp_path):
    path = table(tmp_path, "id,kind,queue,status", "a,status,queue,started", "b,message,output,created")
    assert list(planned(path).tasks) == ["a", "b"]


def test_two_columns_with_one_header_are_a_question_if_one_would_be_mapped(tmp_path):
    path = table(tmp_path, "id,kind,status,kind,note,note", "a,mail,pending,sms,x,y")
    for read in (planned, inspected):
        with pytest.raises(SourceError, match=r"could be in kind or kind \(2\)"):
            read(path)
    assert [planned(path, columns=[f"kind={name}"]).tasks["a"]["kind"] for name in ("kind", "kind (2)")] == [
        "mail",
        "sms",
    ]


DATES = [
    *("01-MAR-{yy} 09.00.00.000000 AM", "01-3月 -{yy} 09.00.00.000000 上午", "01MAR{year}:09:00:00", "01MAR{yy}:09:00"),
    *("1. März {year}", "1 mars {year}", "lundi 1er mars {year} à 9h30", "1 de marzo de {year}", "1 марта {year} г."),
    *("März 1, {year}", "{year}. március 1.", "{year}년 3월 1일", "01/02/{year}"),
]


@pytest.mark.parametrize("column", ["x", "start_after", "send_on"])
@pytest.mark.parametrize("form", DATES)
def test_a_date_in_any_form_is_a_question_unless_its_year_has_passed(tmp_path, column, form):
    rows = (f'{year},x,pending,[1],"{form.format(year=year, yy=year % 100)}"' for year in (2025, 2026, 2027))
    plan = planned(table(tmp_path, f"id,kind,status,payload,{column}", *rows))
    assert (list(plan.tasks), plan.findings["unmapped_value"].ids) == (["2025"], ["2026", "2027"])
    assert f"--map not_before={column}" in plan.findings["unmapped_value"].fix


@pytest.mark.parametrize(
    ("column", "value", "field"),
    [
        *(("start_after", "tomorrow", "not_before"), ("sendOn", "1. März", "not_before")),
        *(("scheduled_time_local", "next Monday", "not_before"), ("next_run", "3600", "not_before")),
        ("picked_up", "1. März 2025", "started_at"),
    ],
)
def test_a_time_that_cannot_be_read_is_judged_by_its_column(tmp_path, column, value, field):
    plan = planned(table(tmp_path, f"id,kind,status,payload,{column}", f"a,x,pending,[1],{value}"))
    assert f"--map {field}={column}" in plan.findings["unmapped_value"].fix


@pytest.mark.parametrize(
    ("column", "value"),
    [
        *(("x", value) for value in ("INV-2027-12", "Q1 2027", "10.0.0.2048", "12abc2030", "Budget 2027", "12-345-67")),
        *(("title", "Invoice 3 for 2027"), ("scheduled_by", "alice"), ("run_on", "linux"), ("run_time", "12.5")),
        *(("start_after", PAST), ("start_after", "N/A"), ("visibility", "public"), ("due_to", "outage")),
    ],
)
def test_what_only_resembles_a_due_time_is_no_question(tmp_path, column, value):
    assert not planned(table(tmp_path, f"id,kind,status,payload,{column}", f"a,x,pending,[1],{value}")).findings


OID = "65a1b2c3d4e5f60718293a4b"


@pytest.mark.parametrize("id", [{"$oid": OID}, f"ObjectId({OID})", f'ObjectId("{OID.upper()}")', f"ObjectId('{OID}')"])
def test_a_mongodb_id_is_its_bare_hex(tmp_path, id):
    path = documents(tmp_path, {"_id": id}, {"_id": OID}, {"_id": {"$numberLong": "7"}})
    assert list(planned(path).tasks) == [OID, "7"]
    assert inspected(path)[0]["duplicate_ids"].ids == [OID]


def test_mongodb_numbers_are_read_but_a_payload_stays_exact(tmp_path):
    record = {"_id": "a", "payload": {"$numberLong": "5"}, "rank": {"$numberInt": "3"}, "__v": {"$numberInt": "0"}}
    record |= {"owner": {"$oid": OID}, "cost": {"$numberDecimal": "1.50"}, "go": {"$numberLong": "1893456000000"}}
    plan = planned(documents(tmp_path, record), columns=["priority=rank", "not_before=go"])
    task = plan.tasks["a"]
    assert (plan.findings, task["payload"], task["priority"], task["not_before"]) == ({}, record["payload"], 3, FUTURE)
    assert task["source_rows"][0]["owner"] == {"$oid": OID}


@pytest.mark.parametrize(
    ("column", "value"),
    [
        *(("delay", {"$numberInt": "3600"}), ("go", {"$numberLong": "1893456000000"})),
        *(("go", {"$numberDouble": "1.893456E+12"}), ("go", {"$timestamp": {"t": 1893456000, "i": 1}})),
    ],
)
def test_a_mongodb_number_does_not_hide_a_delay(tmp_path, column, value):
    plan = planned(documents(tmp_path, {"_id": "a", column: value}))
    assert f"--map not_before={column}" in plan.findings["unmapped_value"].fix
