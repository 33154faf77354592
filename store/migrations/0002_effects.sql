-- The state of each long stream that is not a task's, as of one event. Any row can be deleted.
CREATE TABLE onward_snapshots (
    stream   {key} PRIMARY KEY,
    version  INTEGER NOT NULL,
    at       {int} NOT NULL,
    state    TEXT NOT NULL,
    checksum TEXT NOT NULL
);

-- A format 1 server that was left running reads this column in every commit. The new name stops it from writing.
ALTER TABLE onward_head RENAME COLUMN views_broken TO views_unusable;

-- The views have new columns. This mark has them made again from the log.
UPDATE onward_head SET views_unusable = 1;
