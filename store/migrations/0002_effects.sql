-- The state of each long stream that is not a task's, as of one event. Any row can be deleted.
CREATE TABLE onward_snapshots (
    stream   {key} PRIMARY KEY,
    version  INTEGER NOT NULL,
    at       {int} NOT NULL,
    state    TEXT NOT NULL,
    checksum TEXT NOT NULL
);

-- The views have new columns. This mark has them made again from the log.
UPDATE onward_head SET views_broken = 1;
