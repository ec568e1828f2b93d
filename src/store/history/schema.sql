-- Version 1 of the history, which upgrade_to_2.sql extends.
-- Times are milliseconds since 1970. A series is one job of one repository, in one place of its matrix.

-- The homes whose records have been taken in.
CREATE TABLE homes (path TEXT PRIMARY KEY);

CREATE TABLE runs (
    number INTEGER PRIMARY KEY,
    id TEXT NOT NULL UNIQUE,
    home TEXT NOT NULL,
    started INTEGER NOT NULL,
    job TEXT NOT NULL,
    series TEXT NOT NULL,
    status TEXT NOT NULL,
    user TEXT,
    pr INTEGER,
    sha TEXT,
    -- Only for a whole run of a branch's committed code.
    branch TEXT,
    -- A digest of the values of its parameters.
    params INTEGER NOT NULL,
    inputs TEXT,
    passes INTEGER NOT NULL,
    -- In seconds. Null if it never asked for cards.
    waited REAL,
    -- In card-seconds.
    lost_to_hangs REAL NOT NULL,
    lost_to_retries REAL NOT NULL
);
CREATE INDEX runs_by_home ON runs (home, started, id);
CREATE INDEX runs_by_time ON runs (started);
CREATE INDEX runs_by_commit ON runs (series, sha) WHERE sha IS NOT NULL;
CREATE INDEX runs_by_branch ON runs (series, branch, started) WHERE branch IS NOT NULL;
CREATE INDEX runs_without_pr ON runs (series, started) WHERE pr IS NULL;
CREATE INDEX runs_by_inputs ON runs (inputs, started) WHERE inputs IS NOT NULL;

-- What passed in a run, as sorted hashes of 8 bytes. Most runs of a job share one row.
CREATE TABLE passes (digest INTEGER PRIMARY KEY, hashes BLOB NOT NULL);

-- The items and JUnit tests that failed at least once in a run. A JUnit test has an empty phase.
CREATE TABLE failures (
    run INTEGER NOT NULL REFERENCES runs ON DELETE CASCADE,
    phase TEXT NOT NULL,
    name TEXT NOT NULL,
    -- Whether it has also passed with the same inputs.
    is_flaky INTEGER NOT NULL,
    PRIMARY KEY (run, phase, name)
) WITHOUT ROWID;
CREATE INDEX flakes ON failures (name, phase) WHERE is_flaky;

-- How long each item takes when it passes.
CREATE TABLE items (
    series TEXT NOT NULL,
    phase TEXT NOT NULL,
    name TEXT NOT NULL,
    job TEXT NOT NULL,
    seconds REAL NOT NULL,
    cards INTEGER NOT NULL,
    last_run INTEGER NOT NULL,
    PRIMARY KEY (series, phase, name)
) WITHOUT ROWID;

-- One card under one lease.
CREATE TABLE leases (
    run INTEGER NOT NULL REFERENCES runs ON DELETE CASCADE,
    position INTEGER NOT NULL,
    card TEXT NOT NULL,
    began INTEGER NOT NULL,
    ended INTEGER NOT NULL,
    -- The share of the time in which a script ran on it.
    assigned REAL NOT NULL,
    -- The share in which the vendor's tool saw it in use. Null if the tool was not asked.
    used REAL,
    scripts INTEGER NOT NULL,
    failures INTEGER NOT NULL,
    faults INTEGER NOT NULL,
    PRIMARY KEY (run, position)
) WITHOUT ROWID;
