CREATE TABLE requests (
    at INTEGER NOT NULL, -- milliseconds since 1970, when it arrived
    id TEXT NOT NULL,
    purpose TEXT NOT NULL,
    client TEXT NOT NULL,
    route TEXT NOT NULL,
    reason TEXT NOT NULL,
    first_choice TEXT NOT NULL,
    model TEXT NOT NULL,
    outcome TEXT NOT NULL,
    millis INTEGER NOT NULL,
    first_token_millis INTEGER,
    baseline_usd REAL,
    attempts TEXT NOT NULL, -- JSON
    -- The rest follows from the attempts, and is here for people who write SQL.
    rescue TEXT,
    input_tokens INTEGER NOT NULL,
    cached_tokens INTEGER NOT NULL,
    output_tokens INTEGER NOT NULL,
    reasoning_tokens INTEGER NOT NULL,
    usd REAL -- NULL if unpriced
);
CREATE INDEX requests_by_time ON requests (at);

-- Sums by quarter of an hour and by local day, so that a report never reads many requests.
CREATE TABLE totals (
    grain TEXT NOT NULL,
    start INTEGER NOT NULL, -- seconds since 1970
    route TEXT NOT NULL,
    client TEXT NOT NULL,
    model TEXT NOT NULL,
    requests INTEGER NOT NULL,
    answered INTEGER NOT NULL,
    rescued INTEGER NOT NULL,
    cache_hits INTEGER NOT NULL,
    failed INTEGER NOT NULL,
    answer_millis INTEGER NOT NULL,
    calls INTEGER NOT NULL,
    failed_calls INTEGER NOT NULL,
    estimated_calls INTEGER NOT NULL,
    priced_calls INTEGER NOT NULL,
    unpriced_calls INTEGER NOT NULL,
    input_tokens INTEGER NOT NULL,
    cached_tokens INTEGER NOT NULL,
    output_tokens INTEGER NOT NULL,
    reasoning_tokens INTEGER NOT NULL,
    usd REAL NOT NULL,
    compared INTEGER NOT NULL,
    saved_usd REAL NOT NULL,
    PRIMARY KEY (grain, start, route, client, model)
) WITHOUT ROWID;
