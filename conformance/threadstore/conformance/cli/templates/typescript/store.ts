/**
 * Your store. Implement the methods in order; `npm test` reports the next failure to fix.
 *
 * Reject a request with `throw new StoreError(code, message)`, and report a backend failure as `unavailable`.
 */

import type {
  AdvanceClockRequest,
  CommitRequest,
  DeleteRequest,
  Description,
  Empty,
  ListRequest,
  NewThread,
  Page,
  PlantRequest,
  ReadRequest,
  ReadResult,
  Thread,
} from "./contract.ts";
import { createValidator } from "./validation.ts";

const validateRequest = createValidator(new URL("schemas/", import.meta.url));

/** Implements the contract's operations. Calls are concurrent, so each method must be one transaction. */
export class MyStore {
  /** Return the store's name and capabilities. Add a capability once it works: each enables more rules. */
  async describe(request: Empty): Promise<Description> {
    validateRequest("describe", request);
    return { name: "my-store", contract: 1, capabilities: [] };
  }

  /**
   * Store the request's fields with a random `threadInstanceId`, revision 0, status `idle`, zero token
   * counts in `usage`, and the current time in `createdAt` and `updatedAt`. If a thread with this key exists,
   * throw `already_exists`.
   */
  async createThread(request: NewThread): Promise<{ thread: Thread }> {
    validateRequest("createThread", request);
    throw new Error("createThread is not implemented");
  }

  /**
   * Return the root and the requested pages, in insert order, from one snapshot. A missing thread is
   * `thread: null` with no pages. Reject a token from another query or incarnation with `invalid_token`.
   */
  async readThread(request: ReadRequest): Promise<ReadResult> {
    validateRequest("readThread", request);
    throw new Error("readThread is not implemented");
  }

  /**
   * Lock the thread, compare both parts of `expectedVersion` (`not_found`, `version_conflict`) and read the
   * clock once. Apply the changes in order (`invalid`, `lease_held`, `lease_lost`), then check the topology
   * (`invalid`). Increment the revision and set `updatedAt`. Write atomically.
   */
  async commit(request: CommitRequest): Promise<{ thread: Thread }> {
    validateRequest("commit", request);
    throw new Error("commit is not implemented");
  }

  /** Compare the version as `commit` does, then remove the root, the messages, the runs and the queue. */
  async deleteThread(request: DeleteRequest): Promise<Empty> {
    validateRequest("deleteThread", request);
    throw new Error("deleteThread is not implemented");
  }

  /** Only with `list`: page through the scope's threads that match the filters, newest `updatedAt` first. */
  async listThreads(request: ListRequest): Promise<Page<Thread>> {
    validateRequest("listThreads", request);
    throw new Error("listThreads is not implemented");
  }

  /** Only with `clock`, for tests: advance this scope's clock by `ms` and freeze it, in every instance. */
  async advanceClock(request: AdvanceClockRequest): Promise<Empty> {
    validateRequest("advanceClock", request);
    throw new Error("advanceClock is not implemented");
  }

  /** Only with `plant`, for tests: overwrite a stored message, with no validation and no new version. */
  async plant(request: PlantRequest): Promise<Empty> {
    validateRequest("plant", request);
    throw new Error("plant is not implemented");
  }
}
