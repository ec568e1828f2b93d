-- Turns version 1 into version 2. The runs of version 1 get no `inputs` for their items and do not speak for their
-- commits. So they stay in the statistics, but their passes and flakes excuse nothing.

-- Whether it is a whole run of committed code, outside any pull request. Only then do its flakes count for other inputs.
ALTER TABLE runs ADD COLUMN speaks_for_commit INTEGER NOT NULL DEFAULT 0;
-- A digest of its parameters and flags.
ALTER TABLE runs ADD COLUMN settings TEXT;
-- A second row of `passes`, with the inputs of what passed. Those differ for each commit, and the first row does not.
ALTER TABLE runs ADD COLUMN passed_inputs INTEGER;
-- Tells apart the projects in a series that has no repository.
ALTER TABLE runs ADD COLUMN project TEXT;

-- A hash of the inputs with which it failed. Null if a pass with the same inputs would not show a flake.
ALTER TABLE failures ADD COLUMN inputs INTEGER;
