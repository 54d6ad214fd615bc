/** Refuses malformed requests: the published JSON Schemas, and the few rules that a schema cannot state. */

import { readFileSync } from "node:fs";
import { Ajv2020, type ErrorObject, type ValidateFunction } from "ajv/dist/2020.js";
import { StoreError, type CommitRequest, type Key } from "./contract.ts";

/** Well above the 64 levels that a value may have, and well below what overflows `JSON.stringify`. */
const MAX_DEPTH = 256;

const SCHEMA_FILES = {
  describe: "describe-request.json",
  createThread: "create-thread-request.json",
  readThread: "read-thread-request.json",
  commit: "commit-request.json",
  deleteThread: "delete-thread-request.json",
  listThreads: "list-threads-request.json",
  advanceClock: "advance-clock-request.json",
  plant: "plant-request.json",
};

type OperationName = keyof typeof SCHEMA_FILES;

/** Returns a function that throws `invalid` for a malformed request. `folder` holds the schemas. */
export function validator(folder: URL): (operation: OperationName, request: unknown) => void {
  // These options, and compiling each schema on first use, keep start-up short.
  const ajv = new Ajv2020({
    meta: false,
    validateSchema: false,
    inlineRefs: false,
    code: { optimize: false },
  });
  const compiled: { [Name in OperationName]?: ValidateFunction } = {};

  return (operation, request) => {
    checkJson(request, 0);
    const fits = (compiled[operation] ??= ajv.compile(loadSchema(new URL(SCHEMA_FILES[operation], folder))));
    if (!fits(request)) throw new StoreError("invalid", explain(fits.errors ?? []));
    if (operation === "commit") checkOwnership(request as CommitRequest);
  };
}

function loadSchema(file: URL): object {
  const schema = JSON.parse(readFileSync(file, "utf8"));
  // The grammar of parts grows with the AI SDK, so a store may keep any part that has a type. It is also
  // most of the schema, and slow to compile. Remove this to refuse the parts that break it.
  if (schema.$defs?.Message) {
    const anyPart = { type: "object", required: ["type"], properties: { type: { type: "string" } } };
    schema.$defs.Message.properties.parts.items = anyPart;
  }
  return schema;
}

/** Every branch of a union reports an error. The deepest that is not about a tag comes closest to the cause. */
function explain(errors: ErrorObject[]): string {
  const depth = ({ instancePath }: ErrorObject) =>
    /\/(op|family)$/.test(instancePath) ? 0 : instancePath.split("/").length;
  const { instancePath, message, params } = errors.reduce((a, b) => (depth(b) >= depth(a) ? b : a));
  const key = "additionalProperty" in params ? `: ${JSON.stringify(params.additionalProperty)}` : "";
  return `request${instancePath} ${message}${key}`;
}

/** Refuses what `JSON.parse` lets in and `JSON.stringify` cannot give back: `1e999` would become null. */
function checkJson(value: unknown, depth: number): void {
  if (typeof value === "number" && !Number.isFinite(value)) {
    throw new StoreError("invalid", `${value} is not a JSON number`);
  }
  if (typeof value !== "object" || value === null) return;
  if (depth === MAX_DEPTH) throw new StoreError("invalid", `the request nests more than ${MAX_DEPTH} deep`);
  for (const child of Object.values(value)) checkJson(child, depth + 1);
}

/** Each record belongs to the request's thread, and each queued message to its item's run. */
function checkOwnership(request: CommitRequest): void {
  for (const [index, change] of request.changes.entries()) {
    if (!("record" in change)) continue;
    const refusal = (fault: string) => new StoreError("invalid", `request/changes/${index}/record ${fault}`);
    if (!sameKey(change.record, request)) throw refusal("has another thread's key");
    if (change.family !== "queuedItems") continue;
    for (const queued of change.record.messages) {
      if (!sameKey(queued, request)) throw refusal("holds a message with another thread's key");
      if (queued.message.metadata.pai.runId !== change.record.runId) {
        throw refusal("holds a message with another run's id");
      }
    }
  }
}

function sameKey(a: Key, b: Key): boolean {
  return a.scopeKey === b.scopeKey && a.threadId === b.threadId;
}
