-- Times are milliseconds since 1970. Structured values are JSON.

-- Content that many runs share, by its BLAKE3 hash: frozen workflows and agents.
CREATE TABLE blobs (
    hash TEXT PRIMARY KEY,
    content TEXT NOT NULL
);

CREATE TABLE runs (
    id INTEGER PRIMARY KEY,
    workflow TEXT NOT NULL,
    started INTEGER NOT NULL,
    -- When it last began, ended, or got a report or a decision.
    touched INTEGER NOT NULL,
    -- NULL until it ends.
    outcome TEXT,
    definition TEXT NOT NULL REFERENCES blobs,
    agents TEXT NOT NULL REFERENCES blobs,
    setup TEXT NOT NULL
);
CREATE INDEX runs_by_outcome ON runs (outcome);
CREATE INDEX runs_by_touch ON runs (touched);

-- The journal. Rows are only ever added, and every decision is one of them.
CREATE TABLE events (
    run INTEGER NOT NULL,
    sequence INTEGER NOT NULL,
    at INTEGER NOT NULL,
    event TEXT NOT NULL,
    PRIMARY KEY (run, sequence)
) WITHOUT ROWID;

-- What the journals say of each version, kept here for look-ups across runs.
CREATE TABLE artifacts (
    name TEXT NOT NULL,
    version INTEGER NOT NULL,
    run INTEGER NOT NULL,
    step TEXT NOT NULL,
    hash TEXT NOT NULL,
    created INTEGER NOT NULL,
    standing TEXT NOT NULL,
    decided_at INTEGER,
    decided_by TEXT,
    artifact TEXT NOT NULL,
    PRIMARY KEY (name, version)
);
CREATE INDEX artifacts_by_step ON artifacts (run, step);
CREATE INDEX artifacts_by_age ON artifacts (created);

-- A version that stands although `input` has been replaced, up to `input_version`.
CREATE TABLE kept (
    name TEXT NOT NULL,
    version INTEGER NOT NULL,
    input TEXT NOT NULL,
    input_version INTEGER NOT NULL,
    PRIMARY KEY (name, version, input)
) WITHOUT ROWID;

-- The items of loops that runs have finished, for `reuse`.
CREATE TABLE items (
    work TEXT NOT NULL,
    outer_items TEXT NOT NULL,
    key TEXT NOT NULL,
    item TEXT NOT NULL,
    PRIMARY KEY (work, outer_items, key)
);

-- Decisions on their way to the process that owns a run.
CREATE TABLE inbox (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    run INTEGER NOT NULL,
    request TEXT NOT NULL,
    reply TEXT
);
