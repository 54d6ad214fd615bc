CREATE TABLE public.threadstore_format (
    version integer
);
CREATE TABLE public.threadstore_records (
    thread bigint NOT NULL,
    family text NOT NULL COLLATE pg_catalog."C",
    id text NOT NULL COLLATE pg_catalog."C",
    "position" bigint NOT NULL,
    run_id text COLLATE pg_catalog."C",
    is_input boolean NOT NULL,
    transcript boolean NOT NULL,
    context boolean NOT NULL,
    message_ids text NOT NULL,
    body text NOT NULL
);
CREATE TABLE public.threadstore_reservations (
    thread bigint NOT NULL,
    family text NOT NULL COLLATE pg_catalog."C",
    id text NOT NULL COLLATE pg_catalog."C",
    item_id text NOT NULL COLLATE pg_catalog."C"
);
CREATE TABLE public.threadstore_threads (
    id bigint NOT NULL,
    scope_key text NOT NULL COLLATE pg_catalog."C",
    updated_at text NOT NULL COLLATE pg_catalog."C",
    instance_id text NOT NULL COLLATE pg_catalog."C",
    thread_id text NOT NULL COLLATE pg_catalog."C",
    hidden boolean NOT NULL,
    agent text NOT NULL COLLATE pg_catalog."C",
    category text COLLATE pg_catalog."C",
    parent_id text COLLATE pg_catalog."C",
    body text NOT NULL
);
ALTER TABLE public.threadstore_threads ALTER COLUMN id ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME public.threadstore_threads_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);
INSERT INTO public.threadstore_format VALUES (1);
INSERT INTO public.threadstore_records VALUES (1, 'runs', 'first', 100000, NULL, false, false, false, 'question', '{"scopeKey":"scope","threadId":"thread","runId":"first","initiator":"user","operation":"send","inputMessageIds":["question"],"status":"running","createdAt":"2026-01-01T00:00:00.000Z","updatedAt":"2026-01-01T00:00:00.000Z","metadata":{},"privateMetadata":{},"usage":{"inputTokens":0,"outputTokens":0,"totalTokens":0}}');
INSERT INTO public.threadstore_records VALUES (1, 'messages', 'question', 100001, 'first', true, true, true, '', '{"scopeKey":"scope","threadId":"thread","format":{"kind":"ai-sdk-ui-message","sdkMajor":7},"visibility":{"transcript":true,"context":true},"privateMetadata":{},"message":{"id":"question","role":"user","parts":[{"type":"text","text":"hello"}],"metadata":{"pai":{"producer":"send","relation":"input","status":"committed","createdAt":"2026-01-01T00:00:00.000Z","updatedAt":"2026-01-01T00:00:00.000Z","runId":"first"}}}}');
INSERT INTO public.threadstore_records VALUES (1, 'messages', 'note', 100004, NULL, false, false, true, '', '{"scopeKey":"scope","threadId":"thread","format":{"kind":"ai-sdk-ui-message","sdkMajor":7},"visibility":{"transcript":false,"context":true},"privateMetadata":{},"message":{"id":"note","role":"user","parts":[{"type":"text","text":"hello"}],"metadata":{"pai":{"producer":"admin","relation":"standalone","status":"committed","createdAt":"2026-01-01T00:00:00.000Z","updatedAt":"2026-01-01T00:00:00.000Z"}}}}');
INSERT INTO public.threadstore_records VALUES (1, 'queuedItems', 'item', 100005, 'second', false, false, false, 'waiting', '{"scopeKey":"scope","threadId":"thread","queueItemId":"item","runId":"second","messages":[{"scopeKey":"scope","threadId":"thread","format":{"kind":"ai-sdk-ui-message","sdkMajor":7},"visibility":{"transcript":true,"context":true},"privateMetadata":{},"message":{"id":"waiting","role":"user","parts":[{"type":"text","text":"hello"}],"metadata":{"pai":{"producer":"send","relation":"input","status":"committed","createdAt":"2026-01-01T00:00:00.000Z","updatedAt":"2026-01-01T00:00:00.000Z","runId":"second"}}}}],"mode":"queue","runContext":{"operation":"send","user":null,"scope":null},"createdAt":"2026-01-01T00:00:00.000Z"}');
INSERT INTO public.threadstore_records VALUES (1, 'messages', 'answer', 100002, 'first', false, true, false, '', '{"scopeKey":"scope","threadId":"thread","format":{"kind":"ai-sdk-ui-message","sdkMajor":7},"visibility":{"transcript":true,"context":false},"privateMetadata":{},"message":{"id":"answer","role":"assistant","parts":[{"type":"text","text":"nul \u0000, line separator  , astral 😀"}],"metadata":{"pai":{"producer":"model","relation":"output","status":"committed","createdAt":"2026-01-01T00:00:00.000Z","updatedAt":"2026-01-01T00:00:00.000Z","runId":"first"}}}}');
INSERT INTO public.threadstore_reservations VALUES (1, 'runs', 'second', 'item');
INSERT INTO public.threadstore_reservations VALUES (1, 'messages', 'waiting', 'item');
INSERT INTO public.threadstore_threads OVERRIDING SYSTEM VALUE VALUES (1, 'scope', '2027-01-02T10:49:27.250Z', 'd24113a06d4c4a05ab6983fb953657b4', 'thread', false, 'agent', 'support', NULL, '{"scopeKey":"scope","threadId":"thread","agent":"agent","directExecutionAllowed":true,"listVisibility":"visible","metadata":{"$a.b":[1e+23,-0.5,9007199254740991,null,{}],"":"nul \u0000, line separator  , astral 😀"},"privateMetadata":{},"category":"support","version":{"threadInstanceId":"d24113a06d4c4a05ab6983fb953657b4","revision":2},"status":"idle","usage":{"inputTokens":0,"outputTokens":0,"totalTokens":0},"createdAt":"2027-01-02T10:49:27.190Z","updatedAt":"2027-01-02T10:49:27.250Z"}');
INSERT INTO public.threadstore_threads OVERRIDING SYSTEM VALUE VALUES (2, 'scope', '2027-01-02T10:49:27.270Z', '705aaf6e688f411f964483f9d5bcc6b1', '../Ünï/côde', true, 'agent', NULL, 'thread', '{"scopeKey":"scope","threadId":"../Ünï/côde","agent":"agent","directExecutionAllowed":true,"listVisibility":"hidden","metadata":{},"privateMetadata":{},"parentThreadId":"thread","version":{"threadInstanceId":"705aaf6e688f411f964483f9d5bcc6b1","revision":0},"status":"idle","usage":{"inputTokens":0,"outputTokens":0,"totalTokens":0},"createdAt":"2027-01-02T10:49:27.270Z","updatedAt":"2027-01-02T10:49:27.270Z"}');
SELECT pg_catalog.setval('public.threadstore_threads_id_seq', 2, true);
ALTER TABLE ONLY public.threadstore_reservations
    ADD CONSTRAINT threadstore_reservations_pkey PRIMARY KEY (thread, family, id);
ALTER TABLE ONLY public.threadstore_threads
    ADD CONSTRAINT threadstore_threads_pkey PRIMARY KEY (id);
CREATE INDEX threadstore_records_context ON public.threadstore_records USING btree (thread, family, "position") WHERE context;
CREATE UNIQUE INDEX threadstore_records_id ON public.threadstore_records USING btree (thread, family, id) WHERE (id <> ''::text);
CREATE UNIQUE INDEX threadstore_records_raw ON public.threadstore_records USING btree (thread, family, "position") WHERE ("position" <> 0);
CREATE INDEX threadstore_records_run ON public.threadstore_records USING btree (thread, family, run_id, "position") WHERE (run_id IS NOT NULL);
CREATE INDEX threadstore_records_transcript ON public.threadstore_records USING btree (thread, family, "position") WHERE transcript;
CREATE INDEX threadstore_threads_agent ON public.threadstore_threads USING btree (scope_key, agent, hidden, updated_at, instance_id) WHERE (agent <> ''::text);
CREATE INDEX threadstore_threads_category ON public.threadstore_threads USING btree (scope_key, category, hidden, updated_at, instance_id) WHERE (category <> ''::text);
CREATE UNIQUE INDEX threadstore_threads_key ON public.threadstore_threads USING btree (scope_key, thread_id);
CREATE INDEX threadstore_threads_parent_id ON public.threadstore_threads USING btree (scope_key, parent_id, hidden, updated_at, instance_id) WHERE (parent_id <> ''::text);
CREATE INDEX threadstore_threads_recent ON public.threadstore_threads USING btree (scope_key, hidden, updated_at, instance_id) WHERE (instance_id <> ''::text);
