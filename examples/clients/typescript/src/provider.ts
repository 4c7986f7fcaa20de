// Serves the tool `count_words` on a free port, and registers it with Stepwell.
import { promisify } from "node:util";
import * as grpc from "@grpc/grpc-js";
import type { ToolProviderServiceHandlers } from "./gen/stepwell/v1/ToolProviderService";
import { fail, metadata, tools, unary, v1 } from "./stepwell";

const name = "count_words";
const schema = { type: "object", properties: { text: { type: "string" } }, required: ["text"] };

const handlers: ToolProviderServiceHandlers = {
  ListProvidedTools(_call, done) {
    done(null, { tools: [{ name, description: "Count the words of a text.", inputSchemaJson: JSON.stringify(schema) }] });
  },
  InvokeTool(call, done) {
    // The gateway has checked the arguments against the schema.
    const { text }: { text: string } = JSON.parse(call.request.argumentsJson);
    const words = text.match(/\S+/g);
    done(null, words ? { result: String(words.length) } : { failure: { message: "The text is blank." } });
  },
};

async function main(): Promise<void> {
  const server = new grpc.Server();
  server.addService(v1.ToolProviderService.service, handlers);
  const port = await promisify(server.bindAsync.bind(server))("127.0.0.1:0", grpc.ServerCredentials.createInsecure());
  const definitionJson = JSON.stringify({ provider: { address: `127.0.0.1:${port}` }, effect: "read" });
  await unary((done) => tools.RegisterTool({ name, definitionJson }, metadata, done));
  console.log(`providing ${name}`);
}

main().catch(fail);
