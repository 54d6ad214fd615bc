/**
 * Serves a store to the threadstore kit: JSON-RPC 2.0 on standard input and output, one message per line.
 *
 * Import this file before any other. It redirects the program's standard output to standard error.
 */

/** A store method, sync or async. `request` is `never` so that any request type is assignable. */
type Operation = (request: never) => unknown;

/** The methods that `serve` calls. To reject a request, throw an error whose `code` is in `ERROR_CODES`. */
export interface Store {
  describe: Operation;
  createThread: Operation;
  readThread: Operation;
  commit: Operation;
  deleteThread: Operation;
  listThreads?: Operation;
  advanceClock?: Operation;
  plant?: Operation;
  /** Called once, after the last reply. */
  close?: () => unknown;
}

const OPERATIONS = [
  "describe",
  "createThread",
  "readThread",
  "commit",
  "deleteThread",
  "listThreads",
  "advanceClock",
  "plant",
] as const;

const ERROR_CODES = [
  "invalid",
  "already_exists",
  "version_conflict",
  "not_found",
  "lease_held",
  "lease_lost",
  "invalid_token",
  "corrupt",
  "unavailable",
] as const;

export type ErrorCode = (typeof ERROR_CODES)[number];

// Only replies may reach standard output. console.log writes through this method too.
const writeReply = process.stdout.write.bind(process.stdout);
process.stdout.write = process.stderr.write.bind(process.stderr);

/** Dispatches requests to `store` until standard input closes, then closes `store` and exits the process. */
export async function serve(store: Store): Promise<never> {
  const pendingReplies = new Set<Promise<unknown>>();
  for await (const line of splitLines(process.stdin.setEncoding("utf8"))) {
    if (line.trim() === "") continue;
    // Not awaited: a slow request must not block later requests.
    const replyWritten: Promise<unknown> = handleRequest(store, line)
      .then((reply) => new Promise((resolve) => writeReply(reply + "\n", resolve)))
      .then(() => pendingReplies.delete(replyWritten));
    pendingReplies.add(replyWritten);
  }
  await Promise.all(pendingReplies);
  await store.close?.();
  process.exit(); // A connection pool or a timer would keep the process alive.
}

/** Splits at U+000A only. node:readline also splits at U+2028 and U+2029, which are valid in JSON strings. */
async function* splitLines(chunks: AsyncIterable<string>): AsyncGenerator<string> {
  let partialLine = "";
  for await (const chunk of chunks) {
    // Searching only the new chunk keeps the time linear in the line length.
    const lines = chunk.split("\n");
    lines[0] = partialLine + lines[0];
    partialLine = lines.pop() ?? "";
    yield* lines;
  }
  yield partialLine;
}

/** Returns the serialized JSON-RPC reply to the request in `line`. */
async function handleRequest(store: Store, line: string): Promise<string> {
  let id: unknown = null;
  let method: unknown, params: unknown;
  const serializeReply = (outcome: object) => JSON.stringify({ jsonrpc: "2.0", id, ...outcome });
  try {
    ({ id = null, method, params } = JSON.parse(line.trim()));
  } catch (error) {
    return serializeReply({ error: { code: -32700, message: `not a JSON-RPC request: ${error}` } });
  }
  const operationName = OPERATIONS.find((name) => name === method);
  const operation = operationName && store[operationName];
  if (!operation) {
    return serializeReply({
      error: { code: -32601, message: `method not found: ${JSON.stringify(method)}` },
    });
  }
  try {
    return serializeReply({ result: (await operation.call(store, params as never)) ?? null });
  } catch (error) {
    return serializeReply({ error: formatRpcError(error) });
  }
}

/** Returns the JSON-RPC error object for a value that the store threw. */
function formatRpcError(error: unknown): object {
  const { code, message = error } = Object(error);
  if (ERROR_CODES.includes(code)) return { code: -32000, message: String(message), data: { code } };
  // Any other error is a bug in the store, so it is reported as an internal error, not a contract error.
  console.error(error);
  return { code: -32603, message: String(message) };
}
