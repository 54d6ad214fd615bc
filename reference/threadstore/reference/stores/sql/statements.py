"""The tables and page queries that SQLite and PostgreSQL share. Parameters are written `?` or `?1`."""

from typing import Any

from threadstore.reference.stores.planning.paging import Listing, Selection

TABLES = ("threadstore_reservations", "threadstore_records", "threadstore_threads")

# Most indexes have a condition that every row meets and only that index's queries state. Otherwise a planner
# with no statistics may choose any index with the same first column, and scan a whole thread or scope.
SCHEMA = """
CREATE TABLE threadstore_threads (
    id {serial} PRIMARY KEY,
    scope_key {text} NOT NULL,
    updated_at {text} NOT NULL,
    instance_id {text} NOT NULL,
    thread_id {text} NOT NULL,
    hidden BOOLEAN NOT NULL,
    agent {text} NOT NULL,
    category {text},
    parent_id {text},
    body {json} NOT NULL
);
CREATE UNIQUE INDEX threadstore_threads_key ON threadstore_threads (scope_key, thread_id);
CREATE INDEX threadstore_threads_recent
    ON threadstore_threads (scope_key, hidden, updated_at, instance_id) WHERE instance_id <> '';
CREATE INDEX threadstore_threads_agent
    ON threadstore_threads (scope_key, agent, hidden, updated_at, instance_id) WHERE agent <> '';
CREATE INDEX threadstore_threads_category
    ON threadstore_threads (scope_key, category, hidden, updated_at, instance_id) WHERE category <> '';
CREATE INDEX threadstore_threads_parent_id
    ON threadstore_threads (scope_key, parent_id, hidden, updated_at, instance_id) WHERE parent_id <> '';

CREATE TABLE threadstore_records (
    thread BIGINT NOT NULL,
    family {text} NOT NULL,
    id {text} NOT NULL,
    position BIGINT NOT NULL,
    run_id {text},
    is_input BOOLEAN NOT NULL,
    transcript BOOLEAN NOT NULL,
    context BOOLEAN NOT NULL,
    message_ids TEXT NOT NULL,
    body {json} NOT NULL
);
CREATE UNIQUE INDEX threadstore_records_id ON threadstore_records (thread, family, id) WHERE id <> '';
CREATE UNIQUE INDEX threadstore_records_raw
    ON threadstore_records (thread, family, position) WHERE position <> 0;
CREATE INDEX threadstore_records_transcript
    ON threadstore_records (thread, family, position) WHERE transcript;
CREATE INDEX threadstore_records_context ON threadstore_records (thread, family, position) WHERE context;
CREATE INDEX threadstore_records_run
    ON threadstore_records (thread, family, run_id, position) WHERE run_id IS NOT NULL;

CREATE TABLE threadstore_reservations (
    thread BIGINT NOT NULL,
    family {text} NOT NULL,
    id {text} NOT NULL,
    item_id {text} NOT NULL,
    PRIMARY KEY (thread, family, id)
)
"""


def build_scan_query(thread: int, selection: Selection, body: str) -> tuple[str, list[Any]]:
    """Return the SQL and parameters for `selection`. `body` is the expression that reads a body."""
    family, view, run_id, descending, after, limit = selection
    conditions = ["thread = ?", "family = ?"]
    if run_id is None:
        conditions.append("position <> 0" if view == "raw" else view)
    else:
        conditions.append("run_id = ?")
        if view != "raw":
            conditions.append(f"CAST({view} AS INTEGER) = 1")  # prevents use of the view's index
    if after is not None:
        conditions.append("position < ?" if descending else "position > ?")
    query = (
        f"SELECT position, {body} FROM threadstore_records WHERE {' AND '.join(conditions)} "
        f"ORDER BY position {'DESC' if descending else 'ASC'} LIMIT ?"
    )
    return query, [value for value in (thread, family, run_id, after, limit) if value is not None]


def build_list_query(listing: Listing, range_template: str = "{}") -> tuple[str, list[Any]]:
    """Return the SQL and parameters for `listing`.

    It merges the index ranges of visible and hidden threads. `range_template` wraps each range's query.
    """
    conditions = ["scope_key = ?", "hidden = ?", *(f"{column} = ?" for column in listing.filters)]
    conditions.append(f"{next(iter(listing.filters), 'instance_id')} <> ''")
    if listing.before:
        conditions.append("(updated_at, instance_id) < (?, ?)")
    select = f"SELECT updated_at, instance_id, body FROM threadstore_threads WHERE {' AND '.join(conditions)}"
    ranges = (False, True) if listing.include_hidden else (False,)
    parameters: list[Any] = []
    for hidden in ranges:
        parameters += (listing.scope_key, hidden, *listing.filters.values(), *(listing.before or ()))
    merged = " UNION ALL ".join(range_template.format(select) for _ in ranges)
    return f"{merged} ORDER BY updated_at DESC, instance_id DESC LIMIT ?", [*parameters, listing.limit]
