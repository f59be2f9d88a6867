-- An outbox as format 1 left it, which every later feed and set-up must still accept. Never edit it.
CREATE SCHEMA ragweir;
CREATE TABLE ragweir.outbox (
    id         bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    format     smallint NOT NULL,
    tenant     text,
    namespace  text,
    document   text,
    version    bigint,
    created_at timestamptz NOT NULL DEFAULT clock_timestamp(),
    error      text
);
INSERT INTO ragweir.outbox (format, tenant, namespace, document, version, error) VALUES
    (1, 'edited',    'kb',  '1',  7,    NULL),
    (1, 'inserted',  'kb',  NULL, NULL, NULL),
    (1, 'truncated', NULL,  NULL, NULL, NULL),
    (1, NULL,        NULL,  '9',  3,    NULL),
    (1, 'parked',    NULL,  NULL, NULL, 'set aside earlier');
