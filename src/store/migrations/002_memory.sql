-- Shared memory. Rows are only ever added: a key's newest row is its entry, and the others are its history.
CREATE TABLE memory (
    id INTEGER PRIMARY KEY,
    namespace TEXT NOT NULL,
    key TEXT NOT NULL,
    -- NULL marks a deletion.
    value TEXT,
    author TEXT NOT NULL,
    type TEXT NOT NULL,
    tags TEXT NOT NULL,
    importance REAL NOT NULL,
    private INTEGER NOT NULL,
    -- The step that wrote it, if one did.
    run INTEGER,
    step TEXT,
    created INTEGER NOT NULL,
    expires INTEGER,
    -- When it was last read. The only column that changes.
    accessed INTEGER NOT NULL
);
CREATE INDEX memory_by_key ON memory (key, namespace);

-- The two indexes for search. Each is brought up to date by the search that needs it, so a write stays one row.
CREATE VIRTUAL TABLE memory_words USING fts5(
    words,
    content = '',
    tokenize = "porter unicode61 remove_diacritics 2 tokenchars '+#'"
);
CREATE TABLE memory_vectors (
    model TEXT NOT NULL,
    entry INTEGER NOT NULL,
    -- Little-endian 32-bit floats, of length 1.
    vector BLOB NOT NULL,
    PRIMARY KEY (model, entry)
);
