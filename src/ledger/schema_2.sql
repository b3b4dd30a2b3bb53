-- Calls whose cached tokens were booked at the full input price. Format 1 did not note them.
ALTER TABLE totals ADD COLUMN overstated_calls INTEGER NOT NULL DEFAULT 0;
-- Calls that were booked at the price of another seller, or of an earlier version.
ALTER TABLE totals ADD COLUMN borrowed_price_calls INTEGER NOT NULL DEFAULT 0;
