-- The index of memories. It is derived from statekeep_items, and can be dropped at any time.
-- Set-up runs this in one transaction, with the store's schema and pgvector's in search_path.

CREATE TABLE statekeep_documents (
    key text COLLATE "C" PRIMARY KEY REFERENCES statekeep_items ON DELETE CASCADE,
    collection text COLLATE "C" NOT NULL,
    -- The documents with the lowest draws are a fair sample, and tell how many there are.
    draw real NOT NULL DEFAULT random(),
    length integer NOT NULL,
    expires bigint NOT NULL,
    previous text COLLATE "C",
    fields jsonb,
    -- Each lexeme starts with a hash of the collection, and has a position for each occurrence.
    terms tsvector NOT NULL
);
CREATE INDEX ON statekeep_documents (collection, draw);
CREATE INDEX ON statekeep_documents (previous) WHERE previous IS NOT NULL;
-- A search would have to read the whole list of pending entries.
CREATE INDEX ON statekeep_documents USING gin (terms) WITH (gin_pending_list_limit = 64);

CREATE TABLE statekeep_vectors (
    key text COLLATE "C" REFERENCES statekeep_documents ON DELETE CASCADE,
    position integer,
    dims integer NOT NULL,
    embedding vector NOT NULL,
    PRIMARY KEY (key, position)
);

-- If this row is lost, as in a move of the other tables alone, every document is sent again.
CREATE TABLE statekeep_search (name text PRIMARY KEY);
