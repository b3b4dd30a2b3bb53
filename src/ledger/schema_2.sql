-- Calls whose cached tokens were booked at the full input price. Format 1 did not note them.
ALTER TABLE totals ADD COLUMN overstated_calls INTEGER NOT NULL DEFAULT 0;
-- Calls that were booked at the price of another seller, or of an earlier version.
ALTER TABLE totals ADD COLUMN borrowed_price_calls INTEGER NOT NULL DEFAULT 0;
-- What misses of the prompt cache cost.
ALTER TABLE totals ADD COLUMN missed_usd REAL NOT NULL DEFAULT 0;
ALTER TABLE requests ADD COLUMN conversation TEXT NOT NULL DEFAULT '';
ALTER TABLE requests ADD COLUMN resting TEXT NOT NULL DEFAULT '[]'; -- JSON
-- Long requests that are under way, each as it would be booked if its process were killed now.
CREATE TABLE open_requests (
    id TEXT PRIMARY KEY,
    owner INTEGER NOT NULL, -- the number of the file `writer-N` that its process holds
    record TEXT NOT NULL -- JSON
);
