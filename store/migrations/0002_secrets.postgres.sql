-- These tables hold credentials. A role that may only read sees no rows, even after GRANT SELECT ON ALL TABLES.
ALTER TABLE onward_webhooks ENABLE ROW LEVEL SECURITY;
CREATE POLICY writers_only ON onward_webhooks USING (has_table_privilege('onward_webhooks'::regclass, 'INSERT'));

ALTER TABLE onward_keys ENABLE ROW LEVEL SECURITY;
CREATE POLICY writers_only ON onward_keys USING (has_table_privilege('onward_keys'::regclass, 'INSERT'));
