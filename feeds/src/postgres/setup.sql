-- Made by `ragweir feed postgres setup`. It may be run again, with the same options or others.
BEGIN;
SET LOCAL client_min_messages = warning;
-- Waiting longer for the table would hold up every query that comes after.
SET LOCAL lock_timeout = '5s';

CREATE SCHEMA IF NOT EXISTS ragweir;

-- Shared by all rows, so that an id that is deleted and inserted again starts at a higher version.
CREATE SEQUENCE IF NOT EXISTS ragweir.versions START 2;

CREATE TABLE IF NOT EXISTS ragweir.outbox (
    id         bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    format     smallint NOT NULL,
    tenant     text, -- NULL: every tenant
    namespace  text, -- NULL: every namespace
    document   text, -- NULL: every document
    version    bigint,
    created_at timestamptz NOT NULL DEFAULT clock_timestamp(),
    error      text  -- set on a dead letter
);

CREATE OR REPLACE FUNCTION ragweir.enqueue(tenant text, namespace text, document text, version bigint)
RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO ragweir.outbox (format, tenant, namespace, document, version)
    VALUES (1, nullif(tenant, ''), nullif(namespace, ''), nullif(document, ''), version);
    NOTIFY ragweir_outbox;
END $$;

ALTER TABLE {table} ADD COLUMN IF NOT EXISTS cache_version bigint NOT NULL DEFAULT 1;

-- A function's body is checked only when it runs. A wrong column must fail here, not in your writes.
DO {quote}
BEGIN
    PERFORM {stored_columns} FROM {table} AS stored LIMIT 0;
    IF (SELECT atttypid <> 'bigint'::regtype OR NOT attnotnull FROM pg_attribute
        WHERE attrelid = {table_text}::regclass AND attname = 'cache_version') THEN
        RAISE 'the table has a cache_version column already, which is not bigint NOT NULL';
    END IF;
    IF EXISTS (SELECT FROM pg_attribute JOIN pg_type ON pg_type.oid = atttypid
        WHERE attrelid = {table_text}::regclass AND attname = ANY (ARRAY[{flag_names}]::name[])
        AND typcategory IN ('S', 'E')) THEN
        RAISE 'a text or enum column is no flag: use --published-column with --published-value';
    END IF;
    IF EXISTS (SELECT FROM pg_attribute JOIN pg_type ON pg_type.oid = atttypid
        WHERE attrelid = {table_text}::regclass AND attname = ANY (ARRAY[{key_names}]::name[])
        AND typcategory = 'A') THEN
        RAISE 'the id, tenant and namespace columns must each hold one value, not an array';
    END IF;
END {quote};

-- record_image_ne compares bytes, so NULLs count, and so do types without equality, such as json.
-- SECURITY DEFINER spares the roles that write the table any rights on the ragweir schema.
CREATE OR REPLACE FUNCTION {function}() RETURNS trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS {quote}
BEGIN
    IF TG_OP = 'TRUNCATE' THEN
        IF current_setting('transaction_isolation') = 'read committed' AND NOT row_security_active(TG_RELID) THEN
            PERFORM ragweir.enqueue(tenants.name, NULL, NULL, NULL)
            FROM (SELECT DISTINCT {stored_tenant} AS name FROM {table} AS stored) AS tenants;
        ELSE
            -- Rows that this transaction cannot see are removed too.
            PERFORM ragweir.enqueue({any_tenant}, NULL, NULL, NULL);
        END IF;
    ELSIF TG_OP = 'DELETE' THEN
        PERFORM ragweir.enqueue({old_place}, {old_id}, OLD.cache_version + 1);
    ELSIF TG_OP = 'UPDATE' AND NOT record_image_ne(ROW({old_columns}), ROW({new_columns})) THEN
        NEW.cache_version := OLD.cache_version;
    ELSIF TG_WHEN = 'BEFORE' THEN
        NEW.cache_version := greatest(nextval('ragweir.versions'), OLD.cache_version + 1);
    ELSE
        IF TG_OP = 'UPDATE' THEN
            PERFORM ragweir.enqueue({old_place}, {old_id}, NEW.cache_version);
        END IF;
        -- No stored answer names a document that has only now become findable.
        IF {new_is_findable}
        AND (TG_OP = 'INSERT' OR {update_is_arrival}) THEN
            PERFORM ragweir.enqueue({new_place}, NULL, NULL);
        END IF;
    END IF;
    RETURN NEW;
END {quote};
REVOKE ALL ON FUNCTION {function}() FROM PUBLIC;

-- Triggers fire in the order of their names, and this one must see what the others have written.
CREATE OR REPLACE TRIGGER zz_ragweir_version BEFORE INSERT OR UPDATE ON {table}
    FOR EACH ROW EXECUTE FUNCTION {function}();
CREATE OR REPLACE TRIGGER ragweir_change AFTER INSERT OR UPDATE OR DELETE ON {table}
    FOR EACH ROW EXECUTE FUNCTION {function}();
CREATE OR REPLACE TRIGGER ragweir_truncate BEFORE TRUNCATE ON {table}
    FOR EACH STATEMENT EXECUTE FUNCTION {function}();

COMMIT;
