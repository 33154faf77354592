-- Times are microseconds since 1970 (UTC). The views are not here: projections make them.

CREATE TABLE onward_events (
    position       {int} PRIMARY KEY,
    at             {int} NOT NULL,
    version        INTEGER NOT NULL,
    schema_version INTEGER NOT NULL,
    stream         {key} NOT NULL,
    type           TEXT NOT NULL,
    actor          TEXT NOT NULL,
    data           TEXT NOT NULL,
    digest         {bytes} NOT NULL,
    content_hash   {bytes},
    salt           {bytes},
    content        TEXT,
    UNIQUE (stream, version)
);

-- The end of the log, and the clock that leases run on.
CREATE TABLE onward_head (
    id           INTEGER PRIMARY KEY CHECK (id = 1),
    position     {int} NOT NULL,
    digest       {bytes},
    at           {int} NOT NULL,
    uptime       {int} NOT NULL,
    views_broken INTEGER NOT NULL DEFAULT 0
);
INSERT INTO onward_head (id, position, at, uptime) VALUES (1, 0, 0, 0);

-- Where the scrubber and a rebuild have got to.
CREATE TABLE onward_marks (
    name  {key} PRIMARY KEY,
    value TEXT NOT NULL,
    at    {int} NOT NULL
);

-- What the scrubber has found.
CREATE TABLE onward_faults (
    type    {key} NOT NULL,
    subject {key} NOT NULL,
    detail  TEXT NOT NULL,
    at      {int} NOT NULL,
    PRIMARY KEY (type, subject)
);

-- `expires` and `deadline` are in uptime.
CREATE TABLE onward_leases (
    attempt_id {key} PRIMARY KEY,
    task_id    {key} NOT NULL,
    queue      {key} NOT NULL,
    agent      {key} NOT NULL,
    state      TEXT NOT NULL,
    expires    {int} NOT NULL,
    deadline   {int},
    active_at  {int} NOT NULL
);

CREATE TABLE onward_agents (
    name       {key} PRIMARY KEY,
    offer      TEXT NOT NULL,
    slots      INTEGER,
    host       TEXT,
    seen_at    {int} NOT NULL,
    engaged_at {int} NOT NULL
);

-- The recent claims of queues that have a rate limit.
CREATE TABLE onward_claim_times (
    queue  {key} NOT NULL,
    at     {int} NOT NULL,
    claims INTEGER NOT NULL,
    PRIMARY KEY (queue, at)
);

-- When a task was last claimed from each flow of lanes: what tells a backlog from a fault.
CREATE TABLE onward_flows (
    id        {int} PRIMARY KEY,
    served_at {int} NOT NULL
);

-- How many tasks reached each status in each minute of the last day.
CREATE TABLE onward_throughput (
    minute {int} NOT NULL,
    status {key} NOT NULL,
    tasks  {int} NOT NULL,
    PRIMARY KEY (minute, status)
);

-- The console's sessions and one-time links. Each stands for a token, and ends with it.
CREATE TABLE onward_sessions (
    hash       {key} PRIMARY KEY,
    token_hash TEXT NOT NULL,
    once       INTEGER NOT NULL,
    expires_at {int} NOT NULL
);

CREATE TABLE onward_probes (
    route {key} NOT NULL,
    at    {int} NOT NULL,
    ok    INTEGER NOT NULL,
    cause TEXT,
    PRIMARY KEY (route, at)
);

CREATE TABLE onward_logs (
    task_id  {key} NOT NULL,
    position INTEGER NOT NULL,
    attempt  INTEGER NOT NULL,
    sequence INTEGER NOT NULL,
    size     INTEGER NOT NULL,
    total    INTEGER NOT NULL,
    at       {int} NOT NULL,
    text     TEXT NOT NULL,
    PRIMARY KEY (task_id, position)
);

CREATE TABLE onward_progress (
    task_id    {key} PRIMARY KEY,
    attempt_id TEXT NOT NULL,
    progress   TEXT NOT NULL
);

-- `sha256` is null until the last chunk is stored. Until then, `at` is the time of the latest one.
CREATE TABLE onward_artifacts (
    task_id {key} NOT NULL,
    upload  {key} NOT NULL,
    attempt INTEGER NOT NULL,
    name    {key} NOT NULL,
    size    {int} NOT NULL,
    sha256  TEXT,
    at      {int} NOT NULL,
    PRIMARY KEY (task_id, upload)
);
CREATE INDEX onward_artifacts_by_name ON onward_artifacts (task_id, attempt, name);
CREATE INDEX onward_artifacts_unfinished ON onward_artifacts (at) WHERE sha256 IS NULL;

CREATE TABLE onward_artifact_chunks (
    task_id  {key} NOT NULL,
    upload   {key} NOT NULL,
    position INTEGER NOT NULL,
    bytes    {bytes} NOT NULL,
    PRIMARY KEY (task_id, upload, position)
);

CREATE TABLE onward_tokens (
    name       {key} PRIMARY KEY,
    hash       {key} NOT NULL UNIQUE,
    role       TEXT NOT NULL,
    agent      TEXT,
    created_at {int} NOT NULL,
    created_by TEXT NOT NULL,
    revoked_at {int}
);

-- `url` and `secret` are credentials: grant no reader access to this table.
CREATE TABLE onward_webhooks (
    name            {key} PRIMARY KEY,
    url             TEXT NOT NULL,
    format          TEXT NOT NULL,
    secret          TEXT,
    types           TEXT NOT NULL,
    set_at          {int} NOT NULL,
    set_by          TEXT NOT NULL,
    lease           TEXT,
    ready_at        {int} NOT NULL,
    last_success_at {int},
    last_error_at   {int},
    last_error      TEXT,
    dropped         {int} NOT NULL
);

-- The messages that webhooks have yet to take.
CREATE TABLE onward_outbox (
    webhook  {key} NOT NULL,
    sequence {int} NOT NULL,
    id       {key} NOT NULL UNIQUE,
    alert    {key} NOT NULL,
    attempts INTEGER NOT NULL,
    due_at   {int} NOT NULL,
    message  TEXT NOT NULL,
    PRIMARY KEY (webhook, sequence),
    UNIQUE (webhook, alert, sequence)
);
