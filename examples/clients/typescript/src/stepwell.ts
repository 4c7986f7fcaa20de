// Stepwell's services, loaded from its protos, and what every call to them needs.
import path from "node:path";
import * as grpc from "@grpc/grpc-js";
import { loadSync, type MessageTypeDefinition } from "@grpc/proto-loader";
import type { ErrorInfo__Output } from "./gen/errors/ErrorInfo";
import type { Status__Output } from "./gen/errors/Status";
import type { ProtoGrpcType as Provider } from "./gen/provider";
import type { ProtoGrpcType as Scheduler } from "./gen/scheduler";

const home = path.join(__dirname, "..");
// The options must be those of the build script, which makes the types.
const definitions = loadSync(["stepwell/v1/scheduler.proto", "stepwell/v1/provider.proto", "errors.proto"], {
  includeDirs: [path.join(home, "../../../protos"), home],
  longs: String,
  enums: String,
  defaults: true,
});
export const { v1 } = (grpc.loadPackageDefinition(definitions) as unknown as Scheduler & Provider).stepwell;

const address = process.env.STEPWELL_ADDRESS || "127.0.0.1:50051";
export const scheduler = new v1.SchedulerService(address, grpc.credentials.createInsecure());
export const tools = new v1.ToolService(address, grpc.credentials.createInsecure());

export const metadata = new grpc.Metadata();
if (process.env.STEPWELL_API_KEY) {
  metadata.set("authorization", `Bearer ${process.env.STEPWELL_API_KEY.trim()}`);
}

/** A unary call, as a promise. */
export function unary<Response>(start: (done: grpc.requestCallback<Response>) => void): Promise<Response> {
  return new Promise((resolve, reject) => start((error, response) => (error ? reject(error) : resolve(response!))));
}

/** A failure's stable reason, such as "UNKNOWN_AGENT". There is none if Stepwell was not reached. */
export function reasonOf(error: unknown): string | undefined {
  const [status] = (error as grpc.ServiceError).metadata?.get("grpc-status-details-bin") ?? [];
  const details = status ? decode<Status__Output>("errors.Status", status as Buffer).details : [];
  const info = details.find((detail) => detail.typeUrl.endsWith("/google.rpc.ErrorInfo"));
  return info && decode<ErrorInfo__Output>("errors.ErrorInfo", info.value).reason;
}

export function fail(error: Error): never {
  console.error(`${reasonOf(error) ?? "error"}: ${error.message}`);
  process.exit(1);
}

function decode<Message>(name: string, bytes: Buffer): Message {
  return (definitions[name] as MessageTypeDefinition<object, Message>).deserialize(bytes);
}
