CREATE EXTENSION IF NOT EXISTS vector;

CREATE TABLE IF NOT EXISTS documents (
    tenant        text NOT NULL,
    id            text NOT NULL,
    collection    text NOT NULL,
    body          text NOT NULL,
    deleted_at    timestamptz,
    embedding     vector(384),
    embedded_md5  text, -- of the body that the embedding was made from
    cache_version bigint NOT NULL DEFAULT 1, -- raised by the triggers of `ragweir feed postgres setup`
    PRIMARY KEY (tenant, id)
);

CREATE INDEX IF NOT EXISTS documents_to_embed ON documents (tenant, id)
    WHERE embedded_md5 IS DISTINCT FROM md5(body);
