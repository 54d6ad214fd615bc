// Reads a JSON array of messages and prints the SDK's validation result for each.
import { json } from "node:stream/consumers";
import { isDeepStrictEqual } from "node:util";
import { safeValidateUIMessages } from "ai";

async function validateMessage(message) {
  const result = await safeValidateUIMessages({ messages: [structuredClone(message)] });
  if (!result.success) return { valid: false, error: result.error.message.slice(0, 500) };
  return { valid: true, unchanged: isDeepStrictEqual(JSON.parse(JSON.stringify(result.data[0])), message) };
}

console.log(JSON.stringify(await Promise.all((await json(process.stdin)).map(validateMessage))));
