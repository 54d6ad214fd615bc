// Prints, for each scenario, the chunks that the SDK produces from a mock model, and the message that
// readUIMessageStream has folded after each of them. Each finish-step chunk gets its step's usage object.
import { convertToModelMessages, createUIMessageStream, dynamicTool, readUIMessageStream, stepCountIs, streamText, tool } from "ai";
import { MockLanguageModelV4 } from "ai/test";
import { z } from "zod";

const providerMetadata = { acme: { trace: "t-1" } };
const usage = { inputTokens: { total: 3 }, outputTokens: { total: 2 } };
const inputSchema = z.looseObject({ port: z.string() });
const makeTidesTool = (overrides = {}) => tool({ inputSchema, execute: async ({ port }) => `${port}: noon`, ...overrides });

const makeBlockParts = (kind, id, deltas, endFields = {}) => [
  { type: `${kind}-start`, id },
  ...deltas.map((delta) => ({ type: `${kind}-delta`, id, delta })),
  { type: `${kind}-end`, id, ...endFields },
];
const makeTextParts = (...deltas) => makeBlockParts("text", "t", deltas);
const makeToolCall = (input = '{"port":"Oban"}', overrides = {}) => ({ type: "tool-call", toolCallId: "c1", toolName: "tides", input, ...overrides });
const makeToolInputParts = (input, overrides = {}) => [
  { type: "tool-input-start", id: "c1", toolName: "tides", ...overrides },
  ...[...input].map((delta) => ({ type: "tool-input-delta", id: "c1", delta })),
  { type: "tool-input-end", id: "c1" },
];
const makeFinishPart = (step) => {
  const unified = step.some((part) => part.type === "tool-call") ? "tool-calls" : "stop";
  return { type: "finish", finishReason: { unified } };
};

async function* streamFromModel(steps, tools = {}, { modelUsage = usage, settings, ...options } = {}) {
  const doStream = steps.map((step) => ({ stream: ReadableStream.from([...step, { ...makeFinishPart(step), usage: modelUsage }]) }));
  const model = new MockLanguageModelV4({ doStream });
  const prompt = settings?.messages ? {} : { prompt: "Go" };
  const result = streamText({ model, tools, ...prompt, stopWhen: stepCountIs(steps.length), onError() {}, telemetry: { isEnabled: false }, ...settings });
  const chunks = await Array.fromAsync(result.toUIMessageStream({ sendSources: true, ...options }));
  const usages = (await Array.fromAsync(result.stream)).filter((part) => part.type === "finish-step").map((part) => part.usage);
  yield* chunks.map((chunk) => (chunk.type === "finish-step" ? { ...chunk, usage: usages.shift() } : chunk));
}
const streamFromChunks = (...chunks) => createUIMessageStream({ execute: ({ writer }) => chunks.forEach((chunk) => writer.write(chunk)) });

const source = { type: "source", sourceType: "url", id: "s1", url: "https://tides.example/a", title: "Tides" };
const complexJsonInput = '{"port": "O\\"b\\u00e9n, t", "n": [-12.5, 3e2, true, false, null, {}], "deep": {"a": [[]]}}';
const toolInputChunk = { type: "tool-input-available", toolCallId: "c1", toolName: "tides", input: { port: "Oban" } };
const runningToolResult = { type: "tool-result", toolCallId: "c1", toolName: "tides", output: { type: "text", value: "Working" } };
const largeNumbersJson = `{"port":"Oban","id":1234567890123456789,"n":[-9007199254740993,${"9".repeat(30)},1e400,${"9".repeat(310)}]}`;
const edgeCharacters = '{"port":"a\\u0000","k\\u0000":"\\ud83c\\udf0a \\ud83c"}';
const detailedUsage = {
  inputTokens: { total: 30, noCache: 9, cacheRead: 16, cacheWrite: 5 },
  outputTokens: { total: 20, text: 13, reasoning: 7 },
  raw: { billed_units: 1e19 },
};
const scenarios = {
  "huge integers": () => streamFromModel([[...makeToolInputParts(largeNumbersJson), makeToolCall(largeNumbersJson)]], { tides: makeTidesTool({ execute: async () => 2 ** 64 }) }),
  "detailed usage": () => streamFromModel([makeTextParts("Ok")], {}, { modelUsage: detailedUsage }),
  "unreported usage": () => streamFromModel([makeTextParts("Ok")], {}, { modelUsage: { inputTokens: {}, outputTokens: { total: NaN } } }),
  "reused call id": () => streamFromModel([[makeToolCall(), makeToolCall('{"port":"Ayr"}')]], { tides: tool({ inputSchema }) }),
  "merged streams": () =>
    createUIMessageStream({
      execute: ({ writer }) => ["left", "right"].forEach((id) => writer.merge(ReadableStream.from(streamFromModel([makeBlockParts("text", id, [...id])])))),
    }),
  aborted: () => {
    const controller = new AbortController();
    const onChunk = ({ chunk }) => chunk.type === "text-delta" && controller.abort();
    return streamFromModel([makeTextParts("Par", "tial")], {}, { settings: { abortSignal: controller.signal, onChunk } });
  },
  text: () => streamFromModel([makeTextParts("Hel", "lo")]),
  "split surrogate pair": () => streamFromModel([makeTextParts("a\ud83c", "\udf0a!")]),
  interleaved: () => {
    const [left, right] = [makeBlockParts("text", "a", ["le", "ft"]), makeBlockParts("text", "b", ["rig", "ht"])];
    return streamFromModel([left.flatMap((part, index) => [part, right[index]])]);
  },
  reasoning: () => streamFromModel([[...makeBlockParts("reasoning", "t", ["Hm", "m"], { providerMetadata }), ...makeTextParts("So")]]),
  sources: () =>
    streamFromModel([
      [
        source,
        { type: "source", sourceType: "document", id: "s2", mediaType: "text/plain", title: "Table", filename: "t.txt" },
        ...makeBlockParts("text", "t", ["Noon"], { citations: [{ source, citedText: "noon" }] }),
        { type: "file", mediaType: "text/plain", data: { type: "data", data: "dGlkZQ==" } },
        { type: "reasoning-file", mediaType: "text/plain", data: { type: "data", data: "dGlkZQ==" } },
        { type: "custom", kind: "acme.mark", providerMetadata },
      ],
    ]),
  metadata: () => streamFromModel([makeTextParts("Ok")], {}, { messageMetadata: ({ part }) => ({ seen: { [part.type]: true } }) }),
  "three steps": () => streamFromModel([[makeToolCall()], [makeToolCall('{"port":"Skarvik"}')], makeTextParts("Both at noon")], { tides: makeTidesTool() }),
  "streamed input": () =>
    streamFromModel([[...makeToolInputParts(complexJsonInput, { title: "Tides" }), makeToolCall(complexJsonInput, { providerMetadata })], makeTextParts("Ok")], { tides: makeTidesTool() }),
  "text input": () =>
    streamFromModel([[...makeToolInputParts("Oban", { inputEncoding: "text" }), makeToolCall('"Oban"')]], { tides: makeTidesTool({ inputSchema: z.string() }) }),
  "broken input": () => streamFromModel([[...makeToolInputParts('{"port'), makeToolCall('{"port')]], { tides: makeTidesTool() }),
  "unknown tool": () => streamFromModel([[makeToolCall("{}", { toolName: "moon" })]], { tides: makeTidesTool() }),
  "tool throws": () => streamFromModel([[makeToolCall()]], { tides: makeTidesTool({ execute: async () => Promise.reject(new Error("No")) }) }),
  "no output": () => streamFromModel([[makeToolCall()]], { tides: makeTidesTool({ execute: async () => {} }) }),
  preliminary: () => streamFromModel([[makeToolCall()]], { tides: makeTidesTool({ execute: async function* () { yield "soon"; yield "noon"; } }) }),
  dynamic: () => streamFromModel([[makeToolCall()]], { tides: dynamicTool({ inputSchema, execute: async () => [1] }) }),
  "client tool": () => streamFromModel([[makeToolCall()]], { tides: tool({ inputSchema }) }),
  approval: () => streamFromModel([[makeToolCall()]], { tides: makeTidesTool({ needsApproval: true }) }),
  "provider tool": () =>
    streamFromModel([
      [
        makeToolCall("{}", { providerExecuted: true, dynamic: true }),
        { type: "tool-result", toolCallId: "c1", toolName: "tides", result: 7, dynamic: true, providerMetadata },
      ],
    ]),
  "error in text": () => streamFromModel([[...makeTextParts("Par").slice(0, 2), { type: "error", error: new Error("Lost") }]]),
  data: () =>
    streamFromChunks(
      { type: "data-level", id: "a", data: 1 },
      { type: "data-level", data: 2 },
      { type: "data-level", data: 3, transient: true },
      { type: "data-level", id: "a", data: null },
    ),
  denial: () =>
    streamFromChunks(
      toolInputChunk,
      { type: "tool-approval-request", toolCallId: "c1", approvalId: "a1", reason: "Costly", isAutomatic: true, approvalDescriptor: {} },
      { type: "tool-approval-response", approvalId: "a1", approved: false, reason: "No" },
      { type: "tool-output-denied", toolCallId: "c1" },
    ),
  "late result": () =>
    streamFromChunks(
      { type: "start-step" },
      toolInputChunk,
      { type: "finish-step", runningToolResults: [runningToolResult] },
      { type: "steering-message", id: "s1", parts: [{ type: "text", text: "Metres" }] },
      { type: "start-step" },
      { type: "text-start", id: "t" },
      { type: "reset-step" },
      { type: "tool-output-available", toolCallId: "c1", output: 2.5 },
      { type: "finish-step", lateToolCallIds: ["c1"] },
    ),
};

// The SDK streams these, but its own message is then invalid or not storable, so the core must repair it.
const irregularScenarios = {
  "undefined input": () => streamFromModel([[makeToolCall()]], { tides: tool({ inputSchema: inputSchema.transform(() => undefined) }) }),
  "undefined data": () => streamFromChunks({ type: "data-level", data: undefined }),
  "edge characters": () => streamFromModel([[...makeTextParts("\ud83c"), ...makeToolInputParts(edgeCharacters), makeToolCall(edgeCharacters)]], { tides: makeTidesTool() }),
  "scalar metadata": () => streamFromModel([makeTextParts("Ok")], {}, { messageMetadata: () => 7 }),
  "delta after input": () => streamFromModel([[...makeToolInputParts("{}").slice(0, 2), makeToolCall(), makeToolInputParts("{}")[2]]], { tides: tool({ inputSchema }) }),
  "result without approval": () =>
    streamFromModel([
      [
        makeToolCall("{}", { providerExecuted: true, dynamic: true }),
        { type: "tool-approval-request", approvalId: "a1", toolCallId: "c1" },
        { type: "tool-result", toolCallId: "c1", toolName: "tides", result: 7, dynamic: true },
      ],
    ]),
};

// Returns the chunks that request an approval, and the chunks that follow the client's response.
async function createApprovalStreams(approved) {
  const tools = { tides: makeTidesTool({ needsApproval: true }) };
  const requestChunks = await collectChunks(streamFromModel([[makeToolCall()]], tools));
  const message = await foldChunks(requestChunks);
  Object.assign(message.parts[1], { state: "approval-responded", approval: { ...message.parts[1].approval, approved } });
  const messages = await convertToModelMessages([{ role: "user", parts: [{ type: "text", text: "Go" }] }, message]);
  return [requestChunks, await collectChunks(streamFromModel([makeTextParts("Ok")], tools, { settings: { messages } }))];
}

async function collectChunks(stream) {
  return (await Array.fromAsync(stream)).map(({ messageId, ...chunk }) => JSON.parse(JSON.stringify(chunk)));
}

async function foldChunks(chunks) {
  // The SDK emits no message for a chunk such as start-step, so append a no-op chunk that emits one.
  const stream = ReadableStream.from([...structuredClone(chunks), { type: "start", messageId: "" }]);
  const { id, ...message } = (await Array.fromAsync(readUIMessageStream({ stream }))).at(-1);
  return message;
}

const results = { regular: {}, irregular: {}, approved: await createApprovalStreams(true), denied: await createApprovalStreams(false) };
for (const [name, createStream] of Object.entries(scenarios)) {
  const chunks = await collectChunks(createStream());
  results.regular[name] = { chunks, messages: await Promise.all(chunks.map((_, index) => foldChunks(chunks.slice(0, index + 1)))) };
}
for (const [name, createStream] of Object.entries(irregularScenarios)) results.irregular[name] = await collectChunks(createStream());
console.log(JSON.stringify(results));
