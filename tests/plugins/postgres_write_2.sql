-- Every write, in one round trip. It returns how many keys it changed.
-- A function, since each statement in it sees what the lock before it waited for.
CREATE OR REPLACE FUNCTION statekeep_write(
    _writer bigint, _serial bigint, _receipt_seconds integer,
    _action text, _keys text[], _data bytea[], _expected text, _version text
) RETURNS integer LANGUAGE plpgsql
SET search_path FROM CURRENT
-- Plans are kept, and one made while a table was small would otherwise scan it as it grows.
SET enable_seqscan = off SET jit = off
AS $$
-- Schema version 2, usable by releases that know version 1.
-- That line is parsed. It is here and not in a row, so that it moves with the code it describes:
-- a dump of the schema alone has it, and logical replication does not copy it.
DECLARE
    _changed integer;
    _log bigint;
    _length bigint;
BEGIN
    -- A resent write waits here for the original, if that is still running.
    PERFORM pg_advisory_xact_lock(_writer);
    SELECT outcome INTO _changed FROM statekeep_receipts
        WHERE writer = _writer AND serial >= _serial;
    IF FOUND THEN
        -- The original may not have reached a synchronous standby. A commit waits for the
        -- standby only if it changed something.
        UPDATE statekeep_receipts SET serial = serial WHERE writer = _writer;
        RETURN _changed;
    END IF;

    IF _action = 'set' THEN
        INSERT INTO statekeep_items SELECT unnest(_keys), _version, unnest(_data)
            ON CONFLICT (key) DO UPDATE SET version = _version, data = excluded.data;
    ELSIF _action = 'put' AND _expected IS NULL THEN
        INSERT INTO statekeep_items SELECT unnest(_keys), _version, unnest(_data)
            ON CONFLICT (key) DO NOTHING;
    ELSIF _action IN ('put', 'replace indexed') THEN
        UPDATE statekeep_items SET version = _version, data = _data[1]
            WHERE key = _keys[1] AND version = _expected;
    ELSIF _action = 'create indexed' THEN
        INSERT INTO statekeep_items VALUES (_keys[1], _version, _data[1])
            ON CONFLICT (key) DO NOTHING;
    ELSIF _action = 'discard' THEN
        DELETE FROM statekeep_items WHERE key = ANY (_keys);
    ELSIF _action = 'delete items' THEN
        DELETE FROM statekeep_items
            WHERE key = _keys[1] AND version = coalesce(_expected, version);
    ELSIF _action = 'delete logs' THEN
        DELETE FROM statekeep_logs
            WHERE key = _keys[1] AND version = coalesce(_expected, version) RETURNING id INTO _log;
    ELSIF (_action IN ('append', 'rewrite')) IS NOT TRUE THEN
        RAISE invalid_parameter_value USING MESSAGE = format('unknown action %L', _action);
    ELSIF _expected IS NULL THEN
        -- The id is a hash of random values, since a move can leave the sequence behind. It is
        -- negative, unlike those from the sequence. If it were taken, the primary key of the
        -- records would refuse the write.
        INSERT INTO statekeep_logs (key, id, version, length)
            VALUES (_keys[1], hashtextextended(_keys[1] || _version, _writer) | (1::bigint << 63),
                _version, cardinality(_data))
            ON CONFLICT (key) DO NOTHING RETURNING id, length INTO _log, _length;
    ELSE
        UPDATE statekeep_logs
            SET version = _version,
                length = cardinality(_data) + CASE _action WHEN 'append' THEN length ELSE 0 END
            WHERE key = _keys[1] AND version = _expected RETURNING id, length INTO _log, _length;
    END IF;
    GET DIAGNOSTICS _changed = ROW_COUNT;

    -- After the first key come the index entries: those to add have data, and the rest go.
    IF _changed = 1 AND _action IN ('create indexed', 'replace indexed') THEN
        INSERT INTO statekeep_items
            SELECT unnest(_keys[2:cardinality(_data)]), _version, unnest(_data[2:])
            ON CONFLICT (key) DO UPDATE SET version = _version, data = excluded.data;
        DELETE FROM statekeep_items WHERE key = ANY (_keys[cardinality(_data) + 1:]);
    END IF;
    IF _log IS NOT NULL
        AND (_action = 'delete logs' OR _action = 'rewrite' AND _expected IS NOT NULL) THEN
        DELETE FROM statekeep_records WHERE log = _log;
    END IF;
    IF _length IS NOT NULL THEN
        INSERT INTO statekeep_records
            SELECT _log, generate_series(_length - cardinality(_data), _length - 1), unnest(_data);
    END IF;

    INSERT INTO statekeep_receipts
        VALUES (_writer, _serial, _changed, now() + make_interval(secs => _receipt_seconds))
        ON CONFLICT (writer) DO UPDATE
        SET serial = _serial, outcome = _changed, expires = excluded.expires;
    -- Whoever adds a receipt clears the expired ones among its neighbours. Writers are numbered
    -- at random, so that is a sample. An index on `expires` would add work to every write.
    IF _serial = 1 THEN
        DELETE FROM statekeep_receipts WHERE writer = ANY (ARRAY(
            SELECT writer FROM statekeep_receipts WHERE expires < now() AND writer = ANY (ARRAY(
                (SELECT writer FROM statekeep_receipts WHERE writer > _writer
                    ORDER BY writer LIMIT 16)
                UNION ALL
                (SELECT writer FROM statekeep_receipts WHERE writer < _writer
                    ORDER BY writer DESC LIMIT 16)
            )) FOR UPDATE SKIP LOCKED));
    END IF;
    RETURN _changed;
END
$$;
