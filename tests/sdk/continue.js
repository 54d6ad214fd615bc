// Reads a JSON array of histories, and prints for each the error with which the SDK refuses to continue it, or null.
import { json } from "node:stream/consumers";
import { convertToModelMessages, generateText, validateUIMessages } from "ai";
import { MockLanguageModelV4 } from "ai/test";

const doGenerate = { content: [], warnings: [], finishReason: { unified: "stop" }, usage: { inputTokens: {}, outputTokens: {} } };

async function findError(history) {
  try {
    const messages = await convertToModelMessages(await validateUIMessages({ messages: history }));
    await generateText({ model: new MockLanguageModelV4({ doGenerate }), messages, telemetry: { isEnabled: false } });
    return null;
  } catch (error) {
    return error.name;
  }
}

console.log(JSON.stringify(await Promise.all((await json(process.stdin)).map(findError))));
