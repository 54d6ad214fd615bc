/** Writes to one thread's messages, runs and queue, within one commit. */

import { StoreError, type Family, type FamilyChange, type FamilyRecord, type Lease } from "./contract.ts";
import type { SqliteConnection } from "./database.ts";

/**
 * Applies one commit's family changes, then checks the topology rules for the ids that they affected.
 *
 * The topology was valid before the commit, so no other id can violate it. Checking only the affected ids
 * keeps the cost of a commit independent of the thread's length.
 */
export class FamilyWriter {
  readonly #db: SqliteConnection;
  readonly #threadRowId: number;
  readonly #affectedMessageIds = new Set<string>();
  readonly #affectedRunIds = new Set<string>();

  constructor(db: SqliteConnection, threadRowId: number) {
    this.#db = db;
    this.#threadRowId = threadRowId;
  }

  /** Writes `change`. Throws `invalid` if it inserts a duplicate id or refers to a missing one. */
  applyChange(change: FamilyChange): void {
    switch (change.op) {
      case "insert":
      case "replace":
        return this.#writeRecord(change);
      case "delete": {
        const position = this.#getPosition(change.family, change.id);
        return this.#deleteRange(change.family, position, position);
      }
      case "truncate":
        return this.#deleteRange(change.family, this.#getPosition(change.family, change.fromId), Infinity);
    }
  }

  /** Throws `invalid` on a topology violation. Call after the last change: earlier states may be invalid. */
  checkTopology(lease: Lease | undefined): void {
    for (const id of this.#affectedMessageIds) this.#checkMessage(id);
    for (const id of this.#affectedRunIds) this.#checkRun(id);
    if (lease?.kind === "run" && !this.#findRecord("runs", lease.runId)) {
      throw new StoreError("invalid", `lease.runId "${lease.runId}" not found in runs`);
    }
  }

  #writeRecord(change: FamilyRecord & { op: "insert" | "replace" }): void {
    const { family, record } = change;
    const { id, runId, isInput, visibility, messageIds = [] } = getIndexFields(change);
    let position: number | null = null; // For null, SQLite assigns the next position.
    if (change.op === "replace") {
      position = this.#getPosition(family, id);
      this.#deleteRange(family, position, position);
    } else if (this.#findRecord(family, id)) {
      throw new StoreError("invalid", `id "${id}" already exists in ${family}`);
    }
    this.#db.runStatement(
      `INSERT INTO records (position, thread, family, id, runId, isInput, transcript, context, body)
       VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)`,
      position,
      this.#threadRowId,
      family,
      id,
      runId ?? null,
      isInput ? 1 : 0,
      visibility?.transcript ? 1 : 0,
      visibility?.context ? 1 : 0,
      JSON.stringify(record),
    );
    if (family === "messages") this.#affectedMessageIds.add(id);
    if (runId !== undefined) this.#affectedRunIds.add(runId);
    for (const messageId of messageIds) {
      position ??= this.#getPosition(family, id);
      this.#db.runStatement("INSERT INTO mentions VALUES (?, ?, ?)", position, this.#threadRowId, messageId);
      this.#affectedMessageIds.add(messageId);
    }
  }

  #deleteRange(family: Family, firstPosition: number, lastPosition: number): void {
    const deletedRows = this.#db.iterateRows<{ id: string }>(
      "DELETE FROM records WHERE thread = ? AND family = ? AND position BETWEEN ? AND ? RETURNING id",
      this.#threadRowId,
      family,
      firstPosition,
      lastPosition,
    );
    for (const { id } of deletedRows) {
      if (family === "messages") this.#affectedMessageIds.add(id);
      if (family === "runs") this.#affectedRunIds.add(id);
    }
  }

  #checkMessage(id: string): void {
    const referencingRows = this.#db.iterateRows<{ family: Family; runId: string }>(
      `SELECT family, runId FROM mentions JOIN records USING (position)
       WHERE mentions.thread = ? AND messageId = ?`,
      this.#threadRowId,
      id,
    );
    const messageRow = this.#findRecord("messages", id);
    let occurrenceCount = messageRow ? 1 : 0;
    for (const { family, runId } of referencingRows) {
      if (family === "queuedItems" && ++occurrenceCount > 1) {
        throw new StoreError("invalid", `duplicate message id "${id}" in messages and queuedItems`);
      }
      if (family === "runs" && !(messageRow?.isInput && messageRow.runId === runId)) {
        throw new StoreError(
          "invalid",
          `inputMessageIds of run "${runId}" contains "${id}", which is not a stored input of that run`,
        );
      }
    }
  }

  #checkRun(id: string): void {
    const runCount = this.#countRecordsByRunId("runs", id);
    if (runCount + this.#countRecordsByRunId("queuedItems", id) > 1) {
      throw new StoreError("invalid", `duplicate runId "${id}" in runs and queuedItems`);
    }
    if (!runCount && this.#countRecordsByRunId("messages", id)) {
      throw new StoreError("invalid", `runId "${id}" of a message not found in runs`);
    }
  }

  /** Counts the records in `family` with `runId`, up to 2, which suffices to detect a duplicate. */
  #countRecordsByRunId(family: Family, runId: string): number {
    const sql = "SELECT 1 FROM records WHERE thread = ? AND family = ? AND runId = ? LIMIT 2";
    return this.#db.iterateRows(sql, this.#threadRowId, family, runId).toArray().length;
  }

  #findRecord(family: Family, id: string) {
    return this.#db.getRow<{ position: number; runId: string | null; isInput: number }>(
      "SELECT position, runId, isInput FROM records WHERE thread = ? AND family = ? AND id = ?",
      this.#threadRowId,
      family,
      id,
    );
  }

  #getPosition(family: Family, id: string): number {
    const row = this.#findRecord(family, id);
    if (!row) throw new StoreError("invalid", `id "${id}" not found in ${family}`);
    return row.position;
  }
}

/** The fields of a record that queries and topology checks use. The rest is opaque to the store. */
interface IndexFields {
  id: string;
  runId?: string;
  isInput?: boolean;
  visibility?: { transcript: boolean; context: boolean };
  /** The message ids that the record contains, for the `mentions` table. */
  messageIds?: string[];
}

function getIndexFields({ family, record }: FamilyRecord): IndexFields {
  switch (family) {
    case "messages": {
      const { runId, relation } = record.message.metadata.pai;
      return { id: record.message.id, runId, isInput: relation === "input", visibility: record.visibility };
    }
    case "runs":
      return { id: record.runId, runId: record.runId, messageIds: record.inputMessageIds };
    case "queuedItems": {
      const messageIds = record.messages.map(({ message }) => message.id);
      return { id: record.queueItemId, runId: record.runId, messageIds };
    }
  }
}
