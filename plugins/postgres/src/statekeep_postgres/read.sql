-- The common reads. The server keeps a function's plans, even behind a pooler, and planning would
-- be most of their cost. It gives a row for each record of a log from _start to _stop, which count
-- as in a Python slice, or one row with no position. With no _start, it gives the item _key.
CREATE OR REPLACE FUNCTION statekeep_read(
    _key text, _start bigint, _stop bigint, _pin_key text, _pin bytea
) RETURNS TABLE (_position bigint, _data bytea, _length bigint, _version text)
-- STABLE, so that all its statements see the same instant.
LANGUAGE plpgsql STABLE
SET search_path FROM CURRENT
SET enable_seqscan = off SET jit = off
AS $$
DECLARE
    _log bigint;
BEGIN
    PERFORM FROM statekeep_items WHERE key = _pin_key AND position(_pin IN data) > 0;
    IF NOT FOUND THEN
        RAISE 'the statekeep store is gone';
    ELSIF _start IS NULL THEN
        RETURN QUERY SELECT _position, data, _length, version FROM statekeep_items WHERE key = _key;
        RETURN;
    END IF;
    SELECT id, length, version INTO _log, _length, _version FROM statekeep_logs WHERE key = _key;
    IF NOT FOUND THEN
        RETURN;
    END IF;
    _start := _start + (_start < 0)::integer * _length;
    _stop := _stop + (_stop < 0)::integer * _length;
    IF _start < least(_stop, _length) THEN
        RETURN QUERY SELECT position, data, _length, _version FROM statekeep_records
            WHERE log = _log AND position >= _start AND position < _stop;
        IF FOUND THEN
            RETURN;
        END IF;
    END IF;
    RETURN NEXT;
END
$$;
