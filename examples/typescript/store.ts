/** The contract's operations on SQLite. */

import { StoreError } from "./contract.ts";
import type {
  AdvanceClockRequest,
  CommitRequest,
  DeleteRequest,
  Description,
  Empty,
  Key,
  ListRequest,
  NewThread,
  Page,
  PlantRequest,
  ReadRequest,
  ReadResult,
  Thread,
  Version,
} from "./contract.ts";
import { SqliteConnection } from "./database.ts";
import { FamilyWriter } from "./families.ts";
import { readRecordPage, readThreadPage } from "./paging.ts";
import { applyRootChange, createRoot, formatTime } from "./root.ts";
import { createValidator } from "./validation.ts";

const validateRequest = createValidator(new URL("../../schemas/json/", import.meta.url));

interface StoredThread {
  id: number;
  root: Thread;
}

/**
 * Implements the contract on one SQLite file. Each operation validates its request, then runs as one
 * transaction, so that several processes can share the file.
 */
export class SqliteStore {
  readonly #db: SqliteConnection;

  constructor(path: string) {
    this.#db = new SqliteConnection(path);
  }

  describe(request: Empty): Description {
    validateRequest("describe", request);
    return {
      name: "typescript-sqlite",
      contract: 1,
      capabilities: ["list", "shared", "durable", "clock", "plant"],
    };
  }

  createThread(request: NewThread): { thread: Thread } {
    validateRequest("createThread", request);
    return this.#db.runWriteTransaction(() => {
      if (this.#findThread(request)) {
        throw new StoreError("already_exists", `threadId "${request.threadId}" already exists in this scope`);
      }
      const thread = createRoot(request, this.#readClock(request.scopeKey));
      this.#saveThread(thread);
      return { thread };
    });
  }

  readThread(request: ReadRequest): ReadResult {
    validateRequest("readThread", request);
    return this.#db.runReadTransaction(() => {
      const stored = this.#findThread(request);
      const observedAt = formatTime(this.#readClock(request.scopeKey));
      if (!stored) return { observedAt, thread: null };
      const { messages, runs, queuedItems } = request;
      return {
        observedAt,
        thread: stored.root,
        ...(messages && { messages: readRecordPage(this.#db, stored, "messages", messages) }),
        ...(runs && { runs: readRecordPage(this.#db, stored, "runs", runs) }),
        ...(queuedItems && { queuedItems: readRecordPage(this.#db, stored, "queuedItems", queuedItems) }),
      };
    });
  }

  commit(request: CommitRequest): { thread: Thread } {
    validateRequest("commit", request);
    return this.#db.runWriteTransaction(() => {
      const { id, root: thread } = this.#requireThreadAtVersion(request, request.expectedVersion);
      // Read the clock under the write lock, and clamp it so that `updatedAt` never decreases.
      const now = Math.max(this.#readClock(request.scopeKey), Date.parse(thread.updatedAt));
      const familyWriter = new FamilyWriter(this.#db, id);
      for (const change of request.changes) {
        if ("family" in change) familyWriter.applyChange(change);
        else applyRootChange(thread, change, now);
      }
      familyWriter.checkTopology(thread.lease);
      thread.version.revision += 1;
      thread.updatedAt = formatTime(now);
      this.#saveThread(thread);
      return { thread };
    });
  }

  deleteThread(request: DeleteRequest): Empty {
    validateRequest("deleteThread", request);
    return this.#db.runWriteTransaction(() => {
      const { id } = this.#requireThreadAtVersion(request, request.expectedVersion);
      this.#db.runStatement("DELETE FROM threads WHERE id = ?", id);
      return {};
    });
  }

  listThreads(request: ListRequest): Page<Thread> {
    validateRequest("listThreads", request);
    return this.#db.runReadTransaction(() => readThreadPage(this.#db, request));
  }

  advanceClock(request: AdvanceClockRequest): Empty {
    validateRequest("advanceClock", request);
    return this.#db.runWriteTransaction(() => {
      const { scopeKey, ms } = request;
      this.#db.runStatement("REPLACE INTO clocks VALUES (?, ?)", scopeKey, this.#readClock(scopeKey) + ms);
      return {};
    });
  }

  plant(request: PlantRequest): Empty {
    validateRequest("plant", request);
    return this.#db.runWriteTransaction(() => {
      const updatedRow = this.#db.getRow(
        "UPDATE records SET body = ? WHERE thread = ? AND family = 'messages' AND id = ? RETURNING id",
        JSON.stringify(request.envelope),
        this.#requireThread(request).id,
        request.messageId,
      );
      if (!updatedRow) {
        throw new StoreError("invalid", `messageId "${request.messageId}" not found in messages`);
      }
      return {};
    });
  }

  close(): void {
    this.#db.close();
  }

  #readClock(scopeKey: string): number {
    const clock = this.#db.getRow<{ now: number }>("SELECT now FROM clocks WHERE scopeKey = ?", scopeKey);
    return clock?.now ?? Date.now();
  }

  #findThread({ scopeKey, threadId }: Key): StoredThread | undefined {
    const sql = "SELECT id, body FROM threads WHERE scopeKey = ? AND threadId = ?";
    const row = this.#db.getRow<{ id: number; body: string }>(sql, scopeKey, threadId);
    return row && { id: row.id, root: JSON.parse(row.body) };
  }

  #requireThread(key: Key): StoredThread {
    const stored = this.#findThread(key);
    if (!stored) throw new StoreError("not_found", `threadId "${key.threadId}" not found in this scope`);
    return stored;
  }

  #requireThreadAtVersion(key: Key, expected: Version): StoredThread {
    const stored = this.#requireThread(key);
    const { threadInstanceId, revision } = stored.root.version;
    if (threadInstanceId !== expected.threadInstanceId || revision !== expected.revision) {
      throw new StoreError(
        "version_conflict",
        `expectedVersion does not match threadInstanceId=${threadInstanceId}, revision=${revision}`,
      );
    }
    return stored;
  }

  #saveThread(thread: Thread): void {
    this.#db.runStatement(
      `INSERT INTO threads (scopeKey, threadId, agent, parentThreadId, category, hidden, updatedAt, body)
       VALUES (?, ?, ?, ?, ?, ?, ?, ?)
       ON CONFLICT (scopeKey, threadId) DO UPDATE SET
         category = excluded.category, hidden = excluded.hidden,
         updatedAt = excluded.updatedAt, body = excluded.body`,
      thread.scopeKey,
      thread.threadId,
      thread.agent,
      thread.parentThreadId ?? null,
      thread.category ?? null,
      thread.listVisibility === "hidden" ? 1 : 0,
      Date.parse(thread.updatedAt),
      JSON.stringify(thread),
    );
  }
}
