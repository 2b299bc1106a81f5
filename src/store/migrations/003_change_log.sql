-- The change log of each working directory. `directory` is the name of its state directory, or
-- `run:ID` for the worktree of a run's branch.

-- The latest snapshot of each working directory, against which the next one is compared.
CREATE TABLE observations (
    directory TEXT PRIMARY KEY,
    -- The number of observations of the directory that found changes.
    position INTEGER NOT NULL,
    tree TEXT NOT NULL,
    -- The `HEAD` commit of the user's repository.
    head TEXT
) WITHOUT ROWID;

CREATE TABLE change_sets (
    id INTEGER PRIMARY KEY,
    directory TEXT NOT NULL,
    position INTEGER NOT NULL,
    kind TEXT NOT NULL,
    -- NULL for external changes.
    run INTEGER,
    step TEXT,
    start_number INTEGER,
    is_gated INTEGER NOT NULL,
    is_committed INTEGER NOT NULL,
    changes TEXT NOT NULL,
    status TEXT NOT NULL,
    approval TEXT
);
CREATE INDEX change_sets_by_position ON change_sets (directory, position);
CREATE INDEX change_sets_by_status ON change_sets (directory, status);
CREATE INDEX change_sets_by_step ON change_sets (run, step);

-- The files that are in no change set because an ignore rule changed.
CREATE TABLE ignore_changes (
    directory TEXT NOT NULL,
    position INTEGER NOT NULL,
    path TEXT NOT NULL,
    -- True for a new file that a new rule hides, and false for an old one that is no longer hidden.
    is_hidden INTEGER NOT NULL,
    PRIMARY KEY (directory, position, path)
) WITHOUT ROWID;

-- The steps that are running in a working directory, and to which its changes are attributed.
CREATE TABLE attempts (
    run INTEGER NOT NULL,
    step TEXT NOT NULL,
    directory TEXT NOT NULL,
    start_number INTEGER NOT NULL,
    kind TEXT NOT NULL,
    is_gated INTEGER NOT NULL,
    is_manual INTEGER NOT NULL,
    PRIMARY KEY (run, step)
) WITHOUT ROWID;

-- The first observation of each run that is neither done nor cancelled.
CREATE TABLE bases (
    run INTEGER PRIMARY KEY,
    directory TEXT NOT NULL,
    first_position INTEGER NOT NULL,
    -- NULL from the reopening of the run until its next observation.
    position INTEGER,
    head TEXT
);

-- The log position up to which each gate has presented the changes.
CREATE TABLE presentations (
    run INTEGER NOT NULL,
    step TEXT NOT NULL,
    position INTEGER NOT NULL,
    PRIMARY KEY (run, step)
) WITHOUT ROWID;

-- The runs from an older format whose changes have not been copied from their journals yet.
CREATE TABLE unlogged_runs (run INTEGER PRIMARY KEY);
INSERT INTO unlogged_runs SELECT id FROM runs;

-- The order of the runs' latest activity. Unlike `touched`, it does not depend on the clock.
ALTER TABLE runs ADD COLUMN activity INTEGER NOT NULL DEFAULT 0;
UPDATE runs SET activity = ranked.rank
FROM (SELECT id, row_number() OVER (ORDER BY touched, id) AS rank FROM runs) AS ranked
WHERE ranked.id = runs.id;
CREATE INDEX runs_by_activity ON runs (activity);
DROP INDEX runs_by_touch;
