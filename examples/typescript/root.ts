/** Creates and updates a thread's root (its fields and its lease) in memory, with no I/O. */

import { randomUUID } from "node:crypto";
import {
  StoreError,
  type Lease,
  type NewThread,
  type RootChange,
  type Thread,
  type Time,
} from "./contract.ts";

/** Returns the contract's `Time` for `milliseconds` since the Unix epoch. */
export function formatTime(milliseconds: number): Time {
  return new Date(milliseconds).toISOString();
}

/** Returns the root of a new thread: revision 0 of a random instance id, created and updated at `now`. */
export function createRoot(request: NewThread, now: number): Thread {
  return {
    ...request,
    version: { threadInstanceId: randomUUID(), revision: 0 },
    status: "idle",
    usage: { inputTokens: 0, outputTokens: 0, totalTokens: 0 },
    createdAt: formatTime(now),
    updatedAt: formatTime(now),
  };
}

/** Applies `change` to `thread` in place. Throws `lease_held` or `lease_lost` if a precondition fails. */
export function applyRootChange(thread: Thread, change: RootChange, now: number): void {
  switch (change.op) {
    case "updateThread":
      Object.assign(thread, change.set);
      for (const field of change.unset ?? []) delete thread[field];
      break;
    case "acquireLease": {
      if (getLiveLease(thread, now)) throw new StoreError("lease_held", "thread already has a live lease");
      const { op, ttlMs, ...holder } = change;
      thread.lease = { ...holder, acquiredAt: formatTime(now), expiresAt: formatTime(now + ttlMs) };
      break;
    }
    case "renewLease":
      requireLiveLease(thread, change.leaseId, now).expiresAt = formatTime(now + change.ttlMs);
      break;
    case "releaseLease":
      requireLiveLease(thread, change.leaseId, now);
      delete thread.lease;
      break;
    case "requireLease":
      requireLiveLease(thread, change.leaseId, now);
      break;
  }
}

function getLiveLease({ lease }: Thread, now: number): Lease | undefined {
  return lease && now < Date.parse(lease.expiresAt) ? lease : undefined;
}

function requireLiveLease(thread: Thread, leaseId: string, now: number): Lease {
  const lease = getLiveLease(thread, now);
  if (lease?.leaseId !== leaseId) throw new StoreError("lease_lost", `leaseId "${leaseId}" is not live`);
  return lease;
}
