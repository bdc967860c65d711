// Uses the Vercel AI SDK with its defaults, and prints what it got. test_agents.py runs this.
import { createOpenAI } from "@ai-sdk/openai";
import { generateObject, generateText, stepCountIs, streamText, tool } from "ai";
import { z } from "zod";

const model = createOpenAI({ baseURL: process.argv[2], apiKey: "none" })("tiny");
const city = z.object({ name: z.string(), people: z.number() });
const visited = [];
const visit = tool({
  inputSchema: city,
  execute: async ({ name }) => (visited.push(name), "Rain."),
});
const agent = { model, prompt: "Go.", tools: { visit }, stopWhen: stepCountIs(3) };

const messages = [{ role: "user", content: "Hi." }];
const first = await generateText({ model, messages });
messages.push(...first.response.messages, { role: "user", content: "Again." });
const second = await generateText({ model, messages });

const called = await generateText(agent);
let streamed = "";
for await (const text of streamText(agent).textStream) streamed += text;
const { object } = await generateObject({ model, schema: city, prompt: "Oslo?" });

const short = { ...agent, maxOutputTokens: 60, stopWhen: stepCountIs(1) };
const cut = [(await generateText(short)).finishReason, await streamText(short).finishReason];

const texts = [first.text, second.text, called.text, streamed];
console.log(JSON.stringify({ texts, visited, object, cut }));
