/** The records and operations of the ThreadStore contract, version 1. */

import type { ErrorCode } from "./adapter.ts";

/** Rejects a request with a contract error. Unless `code` is `unavailable`, no data may have changed. */
export class StoreError extends Error {
  readonly code: ErrorCode;

  constructor(code: ErrorCode, message: string) {
    super(message);
    this.code = code;
  }
}

export type Json = null | boolean | number | string | Json[] | Bag;
export type Bag = { [key: string]: Json };
export type Empty = Record<string, never>;
/** A timestamp in the format of `Date.prototype.toISOString`. */
export type Time = string;

// Records

export interface Key {
  scopeKey: string;
  threadId: string;
}

export interface Version {
  threadInstanceId: string;
  revision: number;
}

export interface Usage {
  inputTokens: number;
  outputTokens: number;
  totalTokens: number;
  reasoningTokens?: number;
  cacheReadTokens?: number;
  cacheWriteTokens?: number;
}

export interface SafeError {
  code: string;
  message: string;
  runId?: string;
}

export type LeaseHolder = { leaseId: string } & ({ kind: "run"; runId: string } | { kind: "admin" });
export type Lease = LeaseHolder & { acquiredAt: Time; expiresAt: Time };

export interface NewThread extends Key {
  agent: string;
  directExecutionAllowed: boolean;
  listVisibility: "visible" | "hidden";
  metadata: Bag;
  privateMetadata: Bag;
  parentThreadId?: string;
  category?: string;
  title?: { text: string; source: "user" | "generated" };
}

export interface Thread extends NewThread {
  version: Version;
  status: "idle" | "running" | "waiting";
  lease?: Lease;
  error?: SafeError;
  usage: Usage;
  createdAt: Time;
  updatedAt: Time;
}

export interface Facts {
  producer: "send" | "trigger" | "model" | "lifecycle" | "admin";
  relation: "input" | "output" | "context" | "standalone";
  runId?: string;
  status: "open" | "committed";
  createdAt: Time;
  updatedAt: Time;
  usage?: Usage;
  diagnostics?: Bag;
}

export interface Envelope extends Key {
  format: { kind: "ai-sdk-ui-message"; sdkMajor: 7 };
  visibility: { transcript: boolean; context: boolean };
  privateMetadata: Bag;
  /** An AI SDK `UIMessage`. Keys that are not listed here must be preserved. */
  message: {
    id: string;
    role: "system" | "user" | "assistant";
    parts: ({ type: string } & Bag)[];
    metadata: { pai: Facts; [key: string]: unknown };
  };
}

export interface RunContext {
  operation: "send" | "trigger";
  user: Json;
  scope: Json;
  clientData?: Json;
  clientTools?: Json[];
  trace?: Bag;
}

export interface Run extends Key {
  runId: string;
  initiator: "user" | "system";
  operation: "send" | "trigger" | "regenerate";
  inputMessageIds: string[];
  status: "running" | "waiting" | "completed" | "failed" | "stopped";
  createdAt: Time;
  updatedAt: Time;
  endedAt?: Time;
  metadata: Bag;
  privateMetadata: Bag;
  usage: Usage;
  error?: SafeError;
  admission?: { queueItemId?: string; regeneratedFromRunId?: string; runContext?: RunContext };
}

export interface QueuedItem extends Key {
  queueItemId: string;
  runId: string;
  messages: Envelope[];
  mode: "queue" | "steer";
  runContext: RunContext;
  createdAt: Time;
}

export interface Families {
  messages: Envelope;
  runs: Run;
  queuedItems: QueuedItem;
}

export type Family = keyof Families;
export type FamilyRecord = { [F in Family]: { family: F; record: Families[F] } }[Family];

// Changes

type SettableField = Exclude<keyof Thread, keyof Key | ReadOnlyField | "lease">;
type RemovableField = "title" | "error" | "category";
type ReadOnlyField = "agent" | "parentThreadId" | "version" | "createdAt" | "updatedAt";

export type RootChange =
  | { op: "updateThread"; set?: Partial<Pick<Thread, SettableField>>; unset?: RemovableField[] }
  | ({ op: "acquireLease"; ttlMs: number } & LeaseHolder)
  | { op: "renewLease"; leaseId: string; ttlMs: number }
  | { op: "releaseLease"; leaseId: string }
  | { op: "requireLease"; leaseId: string };

export type FamilyChange =
  | ({ op: "insert" | "replace" } & FamilyRecord)
  | { op: "delete"; family: Family; id: string }
  | { op: "truncate"; family: Family; fromId: string };

// Requests and results

export interface Description {
  name: string;
  contract: 1;
  capabilities: ("list" | "shared" | "durable" | "clock" | "plant")[];
}

export interface Query {
  limit: number;
  order?: "asc" | "desc";
  token?: string;
}

export interface MessageQuery extends Query {
  view?: "raw" | "transcript" | "context";
  runId?: string;
}

export interface Page<Item> {
  items: Item[];
  nextToken?: string;
}

export interface ReadRequest extends Key {
  messages?: MessageQuery;
  runs?: Query;
  queuedItems?: Query;
}

export interface ReadResult {
  observedAt: Time;
  thread: Thread | null;
  messages?: Page<Envelope>;
  runs?: Page<Run>;
  queuedItems?: Page<QueuedItem>;
}

export interface DeleteRequest extends Key {
  expectedVersion: Version;
}

export interface CommitRequest extends Key {
  expectedVersion: Version;
  changes: (RootChange | FamilyChange)[];
}

export interface ListRequest {
  scopeKey: string;
  limit: number;
  token?: string;
  includeHidden?: boolean;
  agent?: string;
  category?: string;
  parentThreadId?: string;
}

export interface AdvanceClockRequest {
  scopeKey: string;
  ms: number;
}

export interface PlantRequest extends Key {
  messageId: string;
  envelope: Bag;
}
