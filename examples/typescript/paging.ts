/** Keyset pagination of records and threads. A token is the query's hash, then the last row's sort key. */

import { hash } from "node:crypto";
import { StoreError } from "./contract.ts";
import type { Families, Family, ListRequest, MessageQuery, Page, Thread } from "./contract.ts";
import type { SqliteConnection } from "./database.ts";

/** A page ends once it exceeds this size: 1,000 large records would exceed the maximum string length. */
const PAGE_CHARACTER_LIMIT = 16 * 1024 * 1024;

const VIEW_CONDITIONS = { raw: "", transcript: "AND transcript", context: "AND context" };

interface PageRow {
  /** The columns that the rows are sorted by, joined with dots. */
  sortKey: string | number;
  body: string;
}

/** Returns one page of the records in `family`, ordered by position. */
export function readRecordPage<F extends Family>(
  db: SqliteConnection,
  thread: { id: number; root: Thread },
  family: F,
  { limit, token, order = "asc", view = "raw", runId }: MessageQuery,
): Page<Families[F]> {
  // The instance id is random, so it also identifies the thread's key.
  const queryHash = hashQuery(thread.root.version.threadInstanceId, family, order, view, runId);
  const [position = order === "asc" ? 0 : Infinity] = parseToken(token, queryHash);
  const rows = db.iterateRows<PageRow>(
    `SELECT position AS sortKey, body FROM records
     WHERE thread = ? AND family = ? AND position ${order === "asc" ? ">" : "<"} ?
       ${VIEW_CONDITIONS[view]} ${runId === undefined ? "" : "AND runId = ?"}
     ORDER BY position ${order}`,
    thread.id,
    family,
    position,
    ...(runId === undefined ? [] : [runId]),
  );
  return collectPage(rows, limit, queryHash);
}

/** Returns one page of the threads that match `request`, in descending order of `updatedAt`. */
export function readThreadPage(db: SqliteConnection, request: ListRequest): Page<Thread> {
  const { scopeKey, includeHidden = false, agent = null, category = null, parentThreadId = null } = request;
  const filters = [scopeKey, includeHidden ? 1 : 0, agent, category, parentThreadId];
  const queryHash = hashQuery("threads", ...filters);
  const [updatedAt = Infinity, id = 0] = parseToken(request.token, queryHash);
  const rows = db.iterateRows<PageRow>(
    `SELECT updatedAt || '.' || id AS sortKey, body FROM threads
     WHERE scopeKey = ? AND (? OR NOT hidden)
       AND agent IS coalesce(?, agent)
       AND category IS coalesce(?, category)
       AND parentThreadId IS coalesce(?, parentThreadId)
       AND (updatedAt, id) < (?, ?)
     ORDER BY updatedAt DESC, id DESC`,
    ...filters,
    updatedAt,
    id,
  );
  return collectPage(rows, request.limit, queryHash);
}

function collectPage<Item>(rows: Iterable<PageRow>, limit: number, queryHash: string): Page<Item> {
  const items: Item[] = [];
  let characterCount = 0;
  let lastSortKey;
  for (const { sortKey, body } of rows) {
    if (items.length === limit || characterCount > PAGE_CHARACTER_LIMIT) {
      return { items, nextToken: `${queryHash}.${lastSortKey}` };
    }
    items.push(JSON.parse(body));
    characterCount += body.length;
    lastSortKey = sortKey;
  }
  return { items };
}

function hashQuery(...query: unknown[]): string {
  return hash("sha256", JSON.stringify(query), "base64url");
}

/** Returns the sort key in `token`, if any. Throws `invalid_token` unless `token` matches `queryHash`. */
function parseToken(token: string | undefined, queryHash: string): number[] {
  if (token === undefined) return [];
  if (!token.startsWith(`${queryHash}.`) || !/^[\w-]+(\.\d{1,16}){1,2}$/.test(token)) {
    throw new StoreError("invalid_token", "token is malformed or was issued for a different query");
  }
  return token.split(".").slice(1).map(Number);
}
