/** The command that the kit runs: `node provider.ts DATABASE`. */

import { enableCompileCache } from "node:module";

// The kit starts this program over a hundred times. Only modules imported after this call are cached.
enableCompileCache();
const { serve } = await import("./adapter.ts");
const { SqliteStore } = await import("./store.ts");

function exitWithError(message: string): never {
  console.error(message);
  process.exit(2);
}

function openStore(path: string) {
  try {
    return new SqliteStore(path);
  } catch (error) {
    exitWithError(`cannot open ${path}: ${(error as Error).message}`);
  }
}

await serve(openStore(process.argv[2] || exitWithError("usage: node provider.ts DATABASE")));
