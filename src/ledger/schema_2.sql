-- Calls whose cached tokens were booked at the full input price. Format 1 did not note them.
ALTER TABLE totals ADD COLUMN overstated_calls INTEGER NOT NULL DEFAULT 0;
