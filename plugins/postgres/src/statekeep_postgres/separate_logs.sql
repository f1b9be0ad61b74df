-- Under schema version 1, a sequence that was behind could give two logs one id, and so one set of
-- records. Repairing or deleting the damaged log would then destroy the sound one.
-- This gives each of them an id and a copy of its own.
DO $$
DECLARE
    _shared bigint;
BEGIN
    FOR _shared IN SELECT id FROM statekeep_logs GROUP BY id HAVING count(*) > 1 LOOP
        -- Wait for writes under way, so that the next statement sees their records.
        PERFORM FROM statekeep_logs WHERE id = _shared FOR UPDATE;
        WITH moved AS (
            UPDATE statekeep_logs SET id = hashtextextended(key || version, id) | (1::bigint << 63)
                WHERE id = _shared RETURNING id, length
        )
        INSERT INTO statekeep_records
            SELECT moved.id, position, data FROM moved
            JOIN statekeep_records ON log = _shared AND position < length;
        DELETE FROM statekeep_records WHERE log = _shared;
    END LOOP;
END
$$;
