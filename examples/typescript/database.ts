/** The SQL schema and the connection to the database file. */

import { DatabaseSync, type SQLInputValue, type StatementSync } from "node:sqlite";
import { StoreError } from "./contract.ts";

// Each `body` is the record as JSON text. The other columns duplicate the fields that queries use.
const SCHEMA_SQL = `
  CREATE TABLE IF NOT EXISTS threads (
    id INTEGER PRIMARY KEY,
    scopeKey TEXT NOT NULL,
    threadId TEXT NOT NULL,
    agent TEXT NOT NULL,
    parentThreadId TEXT,
    category TEXT,
    hidden INTEGER NOT NULL,
    updatedAt INTEGER NOT NULL,
    body TEXT NOT NULL,
    UNIQUE (scopeKey, threadId)
  ) STRICT;
  CREATE INDEX IF NOT EXISTS threadsByTime ON threads (scopeKey, updatedAt);

  -- All three families. AUTOINCREMENT never reuses a position, so page tokens stay valid after a truncate.
  CREATE TABLE IF NOT EXISTS records (
    position INTEGER PRIMARY KEY AUTOINCREMENT,
    thread INTEGER NOT NULL REFERENCES threads ON DELETE CASCADE,
    family TEXT NOT NULL,
    id TEXT NOT NULL,
    runId TEXT,
    isInput INTEGER NOT NULL,
    transcript INTEGER NOT NULL,
    context INTEGER NOT NULL,
    body TEXT NOT NULL,
    UNIQUE (thread, family, id)
  ) STRICT;
  CREATE INDEX IF NOT EXISTS recordsInOrder ON records (thread, family, position);
  CREATE INDEX IF NOT EXISTS recordsByRun ON records (thread, family, runId, position);

  -- The message ids inside a record: a run's inputs, and a queued item's messages.
  CREATE TABLE IF NOT EXISTS mentions (
    position INTEGER NOT NULL REFERENCES records ON DELETE CASCADE,
    thread INTEGER NOT NULL,
    messageId TEXT NOT NULL
  ) STRICT;
  CREATE INDEX IF NOT EXISTS mentionsByRecord ON mentions (position);
  CREATE INDEX IF NOT EXISTS mentionsByMessage ON mentions (thread, messageId);

  -- The current time of each scope on which advanceClock has been called.
  CREATE TABLE IF NOT EXISTS clocks (scopeKey TEXT PRIMARY KEY, now INTEGER NOT NULL) STRICT;
`;

const LOCK_TIMEOUT_MS = 10_000;
const SQLITE_BUSY = 5;

/** Runs transactions and cached prepared statements on a SQLite file that several processes may share. */
export class SqliteConnection {
  readonly #database: DatabaseSync;
  readonly #statements = new Map<string, StatementSync>();

  constructor(path: string) {
    this.#database = new DatabaseSync(path, { timeout: LOCK_TIMEOUT_MS });
    this.#enableWriteAheadLog();
    // A commit survives a killed process. To survive a power failure as well, use FULL.
    this.#database.exec("PRAGMA synchronous = NORMAL");
    this.runWriteTransaction(() => this.#database.exec(SCHEMA_SQL));
  }

  /** Runs `callback` on one snapshot, without waiting for writers. */
  runReadTransaction<Result>(callback: () => Result): Result {
    return this.#runTransaction("BEGIN", callback);
  }

  /** Runs `callback` as the only writer in any process. If it throws, nothing is written. */
  runWriteTransaction<Result>(callback: () => Result): Result {
    return this.#runTransaction("BEGIN IMMEDIATE", callback);
  }

  runStatement(sql: string, ...values: SQLInputValue[]): void {
    this.#getStatement(sql).run(...values);
  }

  getRow<Row>(sql: string, ...values: SQLInputValue[]): Row | undefined {
    return this.#getStatement(sql).get(...values) as Row | undefined;
  }

  /** Returns a lazy iterator over the result rows, so that a caller can stop early. */
  iterateRows<Row>(sql: string, ...values: SQLInputValue[]): IteratorObject<Row> {
    return this.#getStatement(sql).iterate(...values) as IteratorObject<Row>;
  }

  close(): void {
    this.#database.close();
  }

  #getStatement(sql: string): StatementSync {
    return this.#statements.getOrInsertComputed(sql, () => this.#database.prepare(sql));
  }

  #runTransaction<Result>(beginSql: string, callback: () => Result): Result {
    try {
      this.runStatement(beginSql);
      const result = callback();
      this.runStatement("COMMIT");
      return result;
    } catch (error) {
      if (this.#database.isTransaction) this.runStatement("ROLLBACK");
      throw isSqliteError(error) ? new StoreError("unavailable", error.message) : error;
    }
  }

  /**
   * Sets the journal mode to WAL, retrying on SQLITE_BUSY for up to `LOCK_TIMEOUT_MS`. SQLite does not apply
   * its busy timeout when several processes change the mode of a new file concurrently.
   */
  #enableWriteAheadLog(): void {
    const deadline = performance.now() + LOCK_TIMEOUT_MS;
    for (;;) {
      try {
        return this.#database.exec("PRAGMA journal_mode = WAL");
      } catch (error) {
        const isBusy = isSqliteError(error) && (error.errcode & 0xff) === SQLITE_BUSY;
        if (!isBusy || performance.now() > deadline) throw error;
      }
    }
  }
}

function isSqliteError(error: unknown): error is Error & { errcode: number } {
  return Error.isError(error) && "errcode" in error;
}
