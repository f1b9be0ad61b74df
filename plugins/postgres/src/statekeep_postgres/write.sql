-- Every write, in one round trip. It returns how many keys it changed, or 1 for a commit.
-- A function, since each statement in it sees what the lock before it waited for.
--
-- For the action 'commit', _keys are the log (or NULL), its expected version, the key of the item
-- that identifies the store, and then each item with its condition: '*' for any version, NULL for
-- none, or '=' and a version. _data are the records, what that first item contains, and then each
-- item's data, which is NULL to discard it.
CREATE OR REPLACE FUNCTION statekeep_write(
    _writer bigint, _serial bigint, _receipt_seconds integer,
    _action text, _keys text[], _data bytea[], _expected text, _version text
) RETURNS integer LANGUAGE plpgsql
SET search_path FROM CURRENT
-- Plans are kept, and one made while a table was small would otherwise scan it as it grows.
SET enable_seqscan = off SET jit = off
AS $$
-- Schema version 3, usable by releases that know version 3.
-- That line is parsed. It is here and not in a row, so that it moves with the code it describes:
-- a dump of the schema alone has it, and logical replication does not copy it.
DECLARE
    _changed integer;
    _log bigint;
    _length bigint;
    _records integer := cardinality(_data);
    _items integer := 0;
    _holds boolean := true;
BEGIN
    IF _action = 'commit' THEN
        _items := (cardinality(_keys) - 3) / 2;
        _records := _records - 1 - _items;
        PERFORM FROM statekeep_items
            WHERE key = _keys[3] AND position(_data[_records + 1] IN data) > 0;
        IF NOT FOUND AND _keys[3] IS NOT NULL THEN
            RAISE 'the statekeep store is gone';
        END IF;
    END IF;

    -- A resent write waits here for the original, if that is still running. Most outcomes are 1.
    INSERT INTO statekeep_receipts AS receipt
        VALUES (_writer, _serial, 1, now() + make_interval(secs => _receipt_seconds))
        ON CONFLICT (writer) DO UPDATE SET serial = _serial, outcome = 1, expires = excluded.expires
        WHERE receipt.serial < _serial;
    IF NOT FOUND THEN
        -- The original may not have reached a synchronous standby. A commit waits for the
        -- standby only if it changed something.
        UPDATE statekeep_receipts SET serial = serial WHERE writer = _writer
            RETURNING outcome INTO _changed;
        RETURN _changed;
    END IF;

    -- A conflict must keep its receipt, and a subtransaction would cost every commit a second
    -- transaction id. So items are first only locked, or made, which is easy to undo.
    IF _action = 'commit' THEN
        _expected := _keys[2];
        FOR i IN 1.._items LOOP
            CONTINUE WHEN _keys[2 * i + 3] = '*';
            IF _keys[2 * i + 3] IS NULL THEN
                INSERT INTO statekeep_items
                    VALUES (_keys[2 * i + 2], _version, _data[_records + 1 + i])
                    ON CONFLICT (key) DO NOTHING;
            ELSE
                PERFORM FROM statekeep_items
                    WHERE key = _keys[2 * i + 2] AND '=' || version = _keys[2 * i + 3] FOR UPDATE;
            END IF;
            _holds := FOUND;
            EXIT WHEN NOT _holds;
        END LOOP;
        IF _holds AND _keys[1] IS NOT NULL THEN
            _action := 'append';
        END IF;
    END IF;

    IF _action IN ('append', 'rewrite') AND _expected IS NOT NULL THEN
        UPDATE statekeep_logs
            SET version = _version,
                length = _records + CASE _action WHEN 'append' THEN length ELSE 0 END
            WHERE key = _keys[1] AND version = _expected RETURNING id, length INTO _log, _length;
    ELSIF _action IN ('append', 'rewrite') THEN
        -- The id is a hash of random values, since a move can leave the sequence behind. It is
        -- negative, unlike those from the sequence. If it were taken, the primary key of the
        -- records would refuse the write.
        INSERT INTO statekeep_logs (key, id, version, length)
            VALUES (_keys[1], hashtextextended(_keys[1] || _version, _writer) | (1::bigint << 63),
                _version, _records)
            ON CONFLICT (key) DO NOTHING RETURNING id, length INTO _log, _length;
    ELSIF _action = 'commit' THEN
        PERFORM WHERE _holds;
    ELSIF _action = 'set' THEN
        INSERT INTO statekeep_items SELECT unnest(_keys), _version, unnest(_data)
            ON CONFLICT (key) DO UPDATE SET version = _version, data = excluded.data;
    ELSIF _action = 'put' AND _expected IS NULL THEN
        INSERT INTO statekeep_items SELECT unnest(_keys), _version, unnest(_data)
            ON CONFLICT (key) DO NOTHING;
    ELSIF _action = 'put' THEN
        UPDATE statekeep_items SET version = _version, data = _data[1]
            WHERE key = _keys[1] AND version = _expected;
    ELSIF _action = 'discard' THEN
        DELETE FROM statekeep_items WHERE key = ANY (_keys);
    ELSIF _action = 'delete items' THEN
        DELETE FROM statekeep_items
            WHERE key = _keys[1] AND version = coalesce(_expected, version);
    ELSIF _action = 'delete logs' THEN
        DELETE FROM statekeep_logs
            WHERE key = _keys[1] AND version = coalesce(_expected, version) RETURNING id INTO _log;
    ELSE
        RAISE invalid_parameter_value USING MESSAGE = format('unknown action %L', _action);
    END IF;
    GET DIAGNOSTICS _changed = ROW_COUNT;

    FOR i IN 1.._items LOOP
        IF _changed = 0 THEN
            DELETE FROM statekeep_items WHERE key = _keys[2 * i + 2] AND version = _version;
        ELSIF _data[_records + 1 + i] IS NULL THEN
            DELETE FROM statekeep_items WHERE key = _keys[2 * i + 2];
        ELSIF _keys[2 * i + 3] IS NOT NULL THEN
            INSERT INTO statekeep_items VALUES (_keys[2 * i + 2], _version, _data[_records + 1 + i])
                ON CONFLICT (key) DO UPDATE SET version = _version, data = excluded.data;
        END IF;
    END LOOP;
    IF _log IS NOT NULL
        AND (_action = 'delete logs' OR _action = 'rewrite' AND _expected IS NOT NULL) THEN
        DELETE FROM statekeep_records WHERE log = _log;
    END IF;
    IF _length IS NOT NULL AND _records = 1 THEN
        INSERT INTO statekeep_records VALUES (_log, _length - 1, _data[1]);
    ELSIF _length IS NOT NULL THEN
        INSERT INTO statekeep_records
            SELECT _log, generate_series(_length - _records, _length - 1), unnest(_data[:_records]);
    END IF;

    IF _changed <> 1 THEN
        UPDATE statekeep_receipts SET outcome = _changed WHERE writer = _writer;
    END IF;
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
