CREATE OR REPLACE FUNCTION onward_events_guard() RETURNS trigger LANGUAGE plpgsql AS $$
DECLARE
    purged boolean;
BEGIN
    -- The one change allowed: erasing the content of an event that a later Purged event covers.
    IF TG_OP = 'UPDATE' THEN
        IF NEW.content IS NULL AND NEW.salt IS NULL
           AND (NEW.position, NEW.at, NEW.version, NEW.schema_version, NEW.stream, NEW.type, NEW.actor, NEW.data,
                NEW.digest, NEW.content_hash)
               IS NOT DISTINCT FROM
               (OLD.position, OLD.at, OLD.version, OLD.schema_version, OLD.stream, OLD.type, OLD.actor, OLD.data,
                OLD.digest, OLD.content_hash)
        THEN
            EXECUTE format(
                'SELECT EXISTS (SELECT FROM %s WHERE stream = $1 AND version > $2 AND type = ''Purged'')',
                TG_RELID::regclass
            ) INTO purged USING OLD.stream, OLD.version;
            IF purged THEN
                RETURN NEW;
            END IF;
        END IF;
    END IF;
    RAISE EXCEPTION 'onward_events is append-only' USING ERRCODE = 'integrity_constraint_violation';
END
$$;

CREATE TRIGGER onward_events_no_update BEFORE UPDATE ON onward_events
    FOR EACH ROW EXECUTE FUNCTION onward_events_guard();
CREATE TRIGGER onward_events_no_delete BEFORE DELETE OR TRUNCATE ON onward_events
    FOR EACH STATEMENT EXECUTE FUNCTION onward_events_guard();

-- Migration tools set session_replication_role, which would switch ordinary triggers off.
ALTER TABLE onward_events ENABLE ALWAYS TRIGGER onward_events_no_update;
ALTER TABLE onward_events ENABLE ALWAYS TRIGGER onward_events_no_delete;
