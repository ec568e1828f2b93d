-- Version 1 of the history. Times are milliseconds since 1970. A series is one job of one repository, in one place of its matrix.

-- The homes whose records have been taken in.
CREATE TABLE homes (path TEXT PRIMARY KEY);

CREATE TABLE runs (
    id TEXT PRIMARY KEY,
    home TEXT NOT NULL,
    started INTEGER NOT NULL,
    job TEXT NOT NULL,
    series TEXT NOT NULL,
    status TEXT NOT NULL
);
CREATE INDEX runs_by_home ON runs (home, started, id);

-- How long each item takes when it passes.
CREATE TABLE items (
    series TEXT NOT NULL,
    phase TEXT NOT NULL,
    name TEXT NOT NULL,
    seconds REAL NOT NULL,
    cards INTEGER NOT NULL,
    last_run INTEGER NOT NULL,
    PRIMARY KEY (series, phase, name)
) WITHOUT ROWID;
