"""The names that other systems give to columns and statuses."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from ..domain.text import fold

State = Literal["pending", "retrying", "running", "in_doubt", "succeeded", "failed", "cancelled", "reaped"]
"""The status of one row in the source."""

ROUTING = ("kind", "queue", "labels", "assignee")
TIMES = ("created_at", "started_at", "finished_at", "not_before")

# The likeliest name comes first. A worker or agent column says who ran a task, so it is not used as the assignee.
# Priority has no usual names, because some systems run high numbers first and others run low ones first.
COLUMNS = {
    "id": "task_id job_id id uuid jid task_key job_key 任务id 任务编号 编号",
    "kind": "kind task_type job_type task_name job_name handler job_class class_name type 任务类型 类型",
    "status": "status state task_status job_status task_state job_state 状态 任务状态",
    "queue": "queue queue_name 队列",
    "labels": "labels label required_labels agent_labels",
    "assignee": "assignee assigned_to 负责人",
    "tags": "tags",
    "priority": "",
    "trigger": "trigger",
    "payload": "payload args arguments params parameters input 参数",
    "result": "result output result_json 结果",
    "message": "message error error_message last_error traceback 消息 错误信息",
    "created_at": "created_at created create_time created_time created_on creation_time date_created inserted_at "
    "submitted_at submit_time enqueued_at queued_at gmt_create 创建时间 提交时间",
    "started_at": "started_at started start_time started_on date_started attempted_at claimed_at 开始时间",
    "finished_at": "finished_at finished finish_time finished_on completed_at ended_at end_time done_at "
    "finalized_at 完成时间 结束时间",
    "not_before": "not_before scheduled_at run_at run_after available_at eta",
}

_STATUS_WORDS: dict[State, str] = {
    "pending": "pending queued enqueued waiting new created submitted scheduled available ready todo received "
    "待处理 待执行 等待 等待中 排队中 未开始",
    "retrying": "retrying retry retryable up_for_retry up_for_reschedule 重试 重试中",
    "running": "running started executing in_progress processing claimed working 运行中 执行中 进行中 处理中",
    "in_doubt": "in_doubt",
    "succeeded": "succeeded success successful done completed complete finished ok passed 成功 完成 已完成",
    "failed": "failed failure fail error errored discarded dead 失败 已失败",
    "cancelled": "cancelled canceled revoked aborted killed skipped 取消 已取消",
    "reaped": "reaped expired timeout timed_out 超时",
}


def status_form(name: str) -> str:
    """Normalise a status for comparison. IN_PROGRESS equals "In progress", but -1 does not equal 1."""
    return re.sub(r"[\s_]+|(?<=\w)-", "", fold(name)).rstrip(".。")


STATUSES: dict[str, State] = {
    status_form(word): state for state, words in _STATUS_WORDS.items() for word in words.split()
}


@dataclass(frozen=True)
class System:
    """A known task queue, with the columns and statuses for which the usual names would be wrong."""

    name: str
    marker_columns: str
    """A table that has all of these columns belongs to this system."""
    columns: Mapping[str, str]
    statuses: Mapping[str, State] = field(default_factory=dict[str, State])
    finish_means_ended: bool = False
    """True if the finish column is set only on rows that have ended."""
    zone_hint: str = ""
    status_hint: str = ""


_UTC = "It keeps its times in UTC: add --timezone UTC."
SYSTEMS = (
    System("django-celery-results", "task_id task_name date_done", {"finished_at": "date_done"}),
    System(
        "Celery",
        "task_id status date_done",
        {"kind": "name", "finished_at": "date_done", "payload": ""},  # `args` lacks the kwargs.
        zone_hint=_UTC,
    ),
    System(
        "Oban",
        "worker state inserted_at attempted_at",
        {"id": "id", "kind": "worker", "finished_at": "completed_at+cancelled_at+discarded_at"},
        zone_hint=_UTC,
    ),
    System(
        "Airflow",
        "dag_id task_id run_id state",
        {
            "id": "dag_id+task_id+run_id+map_index",
            "kind": "task_id",
            "created_at": "queued_dttm",
            "started_at": "start_date",
            "finished_at": "end_date",
        },
        {
            "": "pending",
            "none": "pending",
            "deferred": "running",
            "restarting": "running",
            "upstreamfailed": "failed",
            "removed": "cancelled",
        },
        zone_hint=_UTC,
    ),
    System(
        "DolphinScheduler",
        "id name state submit_time",
        {"id": "id", "kind": "name", "payload": "task_params"},
        finish_means_ended=True,
        zone_hint="It keeps the local times of its server.",
        status_hint="In DolphinScheduler they are usually --status 0=pending --status 1=running --status 6=failed "
        "--status 7=succeeded --status 9=cancelled; check them against your version.",
    ),
)
HOME_MADE = System("", "", {}, finish_means_ended=True)
