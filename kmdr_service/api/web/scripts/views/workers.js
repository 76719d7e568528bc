// The cluster and its workers.

import { keepFresh } from "../activity.js";
import { get, path } from "../api.js";
import { h, patch } from "../dom.js";
import { bytes, count } from "../format.js";
import { badge, dashboardLink, facts, heading, notice } from "../parts/blocks.js";
import { liveTable } from "../parts/table.js";

const NOBODY = "No worker is connected. Jobs wait for one; predictions go on.";
const memoryOf = (worker) => `${bytes(worker.memory)}${worker.memory_limit ? ` of ${bytes(worker.memory_limit)}` : ""}`;
const COLUMNS = [
  { title: "Worker", cell: (worker) => worker.name },
  { title: "State", cell: (worker) => badge(worker.ready ? "ready" : "warming up") },
  { title: "Device", cell: (worker) => worker.device_name ?? "–" },
  { title: "Address", optional: true, cell: (worker) => worker.address },
  { title: "Host memory", kind: "number", optional: true, cell: memoryOf },
];

export async function workersView({ signal }) {
  const [actions, trouble, faults, summary] = [h("div.row"), h("div.stack"), h("div.stack"), h("div.card")];
  const table = liveTable("Workers", COLUMNS, NOBODY, "address");

  async function refresh({ signal: limit }) {
    const cluster = await get(path("cluster"), limit);
    patch(actions, dashboardLink(cluster));
    patch(faults, cluster.error && notice("bad", cluster.error));
    patch(
      summary,
      facts([
        ["Cluster", badge(cluster.state)],
        ["Scheduler", cluster.scheduler ?? "–"],
        ["Workers", count(cluster.workers.length)],
        ["Predictions run on", cluster.serving.device_name],
      ]),
    );
    table.show(cluster.workers);
  }

  await keepFresh(refresh, trouble, signal);
  return [heading("Workers", null, actions), trouble, faults, summary, table.element];
}
