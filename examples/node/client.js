// Calls Covey with nothing but its .proto files: npm ci && node client.js [HOST:PORT]

import { once } from "node:events";
import path from "node:path";
import { promisify } from "node:util";

import grpc from "@grpc/grpc-js";
import protoLoader from "@grpc/proto-loader";

const CHUNK_BYTES = 1 << 20;
const MAX_RETRIES = 5;

const contract = protoLoader.loadSync("covey/v1/service.proto", {
  includeDirs: [path.join(import.meta.dirname, "../../protos")],
  longs: Number,
});
const { ClusteringService, DatasetService, ModelService } = grpc.loadPackageDefinition(contract).covey.v1;
const [clustering, datasets, models] = [ClusteringService, DatasetService, ModelService].map(
  (Service) => new Service(process.argv[2] ?? "127.0.0.1:50051", grpc.credentials.createInsecure()),
);

const call = (service, method, request) => promisify(service[method]).call(service, request);
const plainTable = (rows) => ({ rows: rows.map((values) => ({ values })) });

let seed = 1;
const random = () => (seed = (seed * 48271) % 2147483647) / 2147483647;

async function fitAndPredict() {
  const table = plainTable([[1, 1], [1, 2], [9, 8], [9, 9]]);
  const { model } = await call(clustering, "Fit", { table, algorithm: { kmeans: { k: 2 } }, ttl: { seconds: 60 } });
  console.log(`fitted labels: ${model.labels.integers}`);

  const request = { model: model.info.id, table: plainTable([[0, 1], [8, 8]]) };
  const { labels } = await call(clustering, "Predict", request);
  console.log(`predicted labels: ${labels.integers}`);

  await call(models, "DeleteModel", { model: model.info.id });
  await call(clustering, "Predict", request).catch((error) => {
    console.log(`after deleting: ${grpc.status[error.code]}`);
  });
}

// Pipelines requests on one stream. The server ends streams when it drains or they are old, so the requests
// that have no result are kept, and sent again on a new stream.
class PredictSession {
  #pending = [];
  #stream = null;
  #failureCount = 0;

  predict(request) {
    return new Promise((resolve, reject) => {
      this.#pending.push({ request, resolve, reject });
      if (this.#stream) this.#stream.write({ requests: [request] });
      else if (this.#pending.length === 1) this.#openStream();
    });
  }

  // Call it once every result has arrived.
  close() {
    this.#stream?.end();
  }

  async #openStream() {
    const stream = (this.#stream = clustering.PredictSession());
    for (const { request } of this.#pending) stream.write({ requests: [request] });
    let failure = new Error("the stream ended without a result");
    stream.on("data", ({ results }) => {
      this.#failureCount = 0;
      for (const { response, error } of results) {
        const { resolve, reject } = this.#pending.shift();
        if (error) reject(error);
        else resolve(response);
      }
    });
    await once(stream, "end").catch((error) => (failure = error));
    stream.removeAllListeners("data");
    this.#stream = null;
    const isRetryable = [undefined, grpc.status.UNAVAILABLE, grpc.status.CANCELLED].includes(failure.code);
    if (!isRetryable || this.#failureCount > MAX_RETRIES) {
      for (const { reject } of this.#pending.splice(0)) reject(failure);
      this.#failureCount = 0;
    }
    if (this.#pending.length) setTimeout(() => this.#openStream(), 100 * (2 ** this.#failureCount++ - 1));
  }
}

async function scoreEvents() {
  const table = plainTable([[1, 1], [1, 2], [9, 8], [9, 9]]);
  const { model } = await call(clustering, "Fit", { table, algorithm: { kmeans: { k: 2 } }, ttl: { seconds: 60 } });
  const session = new PredictSession();
  const events = [[0, 1], [1, 2, 3], [8, 8]]; // the second has too many columns, and fails alone
  const outcomes = await Promise.allSettled(
    events.map((event) => session.predict({ model: model.info.id, table: plainTable([event]) })),
  );
  console.log(`scored events: ${outcomes.map(({ value, reason }) => value?.labels.integers ?? reason.code)}`);
  session.close();
}

async function search() {
  // Noise in six columns, but the first 200 rows are tight in columns 1 and 3.
  const rows = Array.from({ length: 600 }, () => Array.from({ length: 6 }, random));
  for (const row of rows.slice(0, 200)) {
    [row[1], row[3]] = [0.3 + random() / 100, 0.7 + random() / 100];
  }
  for await (const { progress, batch, summary } of clustering.SearchSubspaces({ table: plainTable(rows) })) {
    if (progress?.stage) console.log(`progress: ${progress.stage}`);
    for (const cluster of batch?.clusters ?? []) {
      console.log(`cluster: ${cluster.rows.length} rows in columns ${cluster.columns}`);
    }
    if (summary) console.log(`complete: ${summary.complete}`);
  }
}

// A streaming variant takes a request whose array names a slot, and then that slot's bytes in chunks.
async function upload(values, shape) {
  const stream = datasets.UploadDatasetStream();
  const bytes = Buffer.from(values.buffer); // in the machine's order, which must be little-endian

  async function send() {
    const packed = { shape, type: "NUMBER_TYPE_FLOAT64", slot: 1 };
    stream.write({ request: { table: { packed }, ttl: { seconds: 60 } } });
    for (let start = 0; start < bytes.length; start += CHUNK_BYTES) {
      const chunk = { slot: 1, data: bytes.subarray(start, start + CHUNK_BYTES) };
      if (!stream.write({ chunk })) await once(stream, "drain");
    }
    stream.end();
  }

  const [frames] = await Promise.all([stream.toArray(), send()]);
  return frames.find((frame) => frame.response).response.dataset;
}

async function uploadAndFit() {
  // 8 MB, twice what one message may hold. Every fourth row lies far from the rest.
  const [rows, columns] = [100_000, 10];
  const isFar = (cell) => Math.floor(cell / columns) % 4 === 0;
  const values = Float64Array.from({ length: rows * columns }, (_, cell) => random() + (isFar(cell) ? 10 : 0));
  const dataset = await upload(values, [rows, columns]);
  console.log(`uploaded: ${dataset.rows} rows`);

  const request = { table: { datasetId: dataset.id }, algorithm: { kmeans: { k: 2 } }, store: false };
  const { model } = await call(clustering, "Fit", request);
  console.log(`cluster sizes: ${model.profile.sizes.integers.sort((a, b) => a - b)}`);
  await call(datasets, "DeleteDataset", { datasetId: dataset.id });
}

await fitAndPredict();
await scoreEvents();
await search();
await uploadAndFit();
