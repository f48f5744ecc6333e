// Runs gemini-cli's own loop detector on the cases that compare_detectors.py wrote, and writes its alarms.
import { readFileSync, writeFileSync } from "node:fs";
import { pathToFileURL } from "node:url";

const CHUNK = 32; // tokens in each event of the stream
const [modules, casesPath, alarmsPath] = process.argv.slice(2);
const core = `${pathToFileURL(modules)}/@google/gemini-cli-core/dist/src`;
await import(`${core}/index.js`); // its modules import each other, and must load in this order
const { LoopDetectionService } = await import(`${core}/services/loopDetectionService.js`);

// Every setting reads as off, so it sends no telemetry.
const config = new Proxy({}, { get: () => () => false });
const fires = (service, type, value) => service.addAndCheck({ type, value }).count > 0;

function replyAlarms({ pieces }) {
  const service = new LoopDetectionService({ config });
  for (let at = 0; at < pieces.length; at += CHUNK) {
    if (fires(service, "content", pieces.slice(at, at + CHUNK).join(""))) {
      return { first: Math.min(at + CHUNK, pieces.length) };
    }
  }
  return { first: null };
}

function conversationAlarms(messages) {
  const service = new LoopDetectionService({ config });
  let turns = 0;
  for (const message of messages) {
    if (message.role === "user") service.reset("");
    if (message.role !== "assistant") continue;
    turns += 1;
    if (message.content && fires(service, "content", message.content)) return { first: turns };
    for (const { function: call } of message.tool_calls ?? []) {
      const request = { name: call.name, args: JSON.parse(call.arguments) };
      if (fires(service, "tool_call_request", request)) return { first: turns };
    }
  }
  return { first: null };
}

const cases = JSON.parse(readFileSync(casesPath, "utf8"));
const replies = { "gemini-cli": cases.replies.map(replyAlarms) };
const conversations = { "gemini-cli": cases.conversations.map(conversationAlarms) };
writeFileSync(alarmsPath, JSON.stringify({ replies, conversations }));
