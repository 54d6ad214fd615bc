/** A stub store for the adapter's edge cases: logs on standard output, delayed replies and thrown errors. */

import { setTimeout } from "node:timers/promises";
import { serve } from "../../../examples/typescript/adapter.ts";
import "data:text/javascript,console.log('printed on import')";

setInterval(() => {}, 1000); // Keeps the event loop alive, as a connection pool would.

const createThreadCalled = Promise.withResolvers<object>();

await serve({
  describe(request: object) {
    console.log("printed by console.log");
    process.stdout.write("printed by write\n");
    return request;
  },
  readThread: () => createThreadCalled.promise,
  createThread() {
    createThreadCalled.resolve({ waited: true });
    return {};
  },
  deleteThread: (request: object) => setTimeout(200, request),
  async commit({ code }: { code: string }) {
    throw Object.assign(new Error("injected error"), { code });
  },
  plant: () => ({ count: 1n }),
  close: () => console.error("closed"),
});
