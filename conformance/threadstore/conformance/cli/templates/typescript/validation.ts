/** Validates requests against the published JSON Schemas and the rules that a schema cannot express. */

import { readFileSync } from "node:fs";
import { Ajv2020, type ErrorObject, type ValidateFunction } from "ajv/dist/2020.js";
import { StoreError, type CommitRequest, type Key } from "./contract.ts";

/** Above the contract's 64 nesting levels, and below the depth that overflows `JSON.stringify`. */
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

/**
 * Returns a function that throws `invalid` for a malformed request. It loads the schemas from
 * `schemaDirectory`, which must end with a slash.
 */
export function createValidator(schemaDirectory: URL): (operation: OperationName, request: unknown) => void {
  // These options, and compiling each schema on first use, reduce start-up time.
  const ajv = new Ajv2020({
    meta: false,
    validateSchema: false,
    inlineRefs: false,
    code: { optimize: false },
  });
  const validators: { [Name in OperationName]?: ValidateFunction } = {};

  return (operation, request) => {
    checkJson(request, 0);
    const matchesSchema = (validators[operation] ??= ajv.compile(
      loadSchema(new URL(SCHEMA_FILES[operation], schemaDirectory)),
    ));
    if (!matchesSchema(request)) throw new StoreError("invalid", formatErrors(matchesSchema.errors ?? []));
    if (operation === "commit") checkOwnership(request as CommitRequest);
  };
}

function loadSchema(schemaUrl: URL): object {
  const schema = JSON.parse(readFileSync(schemaUrl, "utf8"));
  // The grammar of parts grows with the AI SDK, so a store may accept any part that has a `type`. It is also
  // most of the schema, and slow to compile. Remove this block to reject parts that violate the grammar.
  if (schema.$defs?.Message) {
    const anyPart = { type: "object", required: ["type"], properties: { type: { type: "string" } } };
    schema.$defs.Message.properties.parts.items = anyPart;
  }
  return schema;
}

/**
 * Returns a message for the deepest of `errors` that is not about a discriminator (`op` or `family`).
 * Every branch of a union reports an error, and that one is the most likely cause.
 */
function formatErrors(errors: ErrorObject[]): string {
  const getDepth = ({ instancePath }: ErrorObject) =>
    /\/(op|family)$/.test(instancePath) ? 0 : instancePath.split("/").length;
  const { instancePath, message, params } = errors.reduce((a, b) => (getDepth(b) >= getDepth(a) ? b : a));
  const suffix = "additionalProperty" in params ? `: ${JSON.stringify(params.additionalProperty)}` : "";
  return `request${instancePath} ${message}${suffix}`;
}

/** Throws `invalid` if `value` would not survive `JSON.stringify`: `1e999` would become null. */
function checkJson(value: unknown, depth: number): void {
  if (typeof value === "number" && !Number.isFinite(value)) {
    throw new StoreError("invalid", `${value} is not a JSON number`);
  }
  if (typeof value !== "object" || value === null) return;
  if (depth === MAX_DEPTH) throw new StoreError("invalid", `request nesting depth exceeds ${MAX_DEPTH}`);
  for (const child of Object.values(value)) checkJson(child, depth + 1);
}

/** Throws `invalid` unless each record has the request's key, and each queued message its item's `runId`. */
function checkOwnership(request: CommitRequest): void {
  for (const [index, change] of request.changes.entries()) {
    if (!("record" in change)) continue;
    const makeError = (reason: string) =>
      new StoreError("invalid", `request/changes/${index}/record ${reason}`);
    if (!hasSameKey(change.record, request)) throw makeError("must have the request's scopeKey and threadId");
    if (change.family !== "queuedItems") continue;
    for (const envelope of change.record.messages) {
      if (!hasSameKey(envelope, request)) {
        throw makeError("must contain only messages with the request's scopeKey and threadId");
      }
      if (envelope.message.metadata.pai.runId !== change.record.runId) {
        throw makeError(`must contain only messages with runId "${change.record.runId}"`);
      }
    }
  }
}

function hasSameKey(a: Key, b: Key): boolean {
  return a.scopeKey === b.scopeKey && a.threadId === b.threadId;
}
