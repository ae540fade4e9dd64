// What `report/src/export/html/` writes into the page. Tables are stored by column.

type Unit = "ns" | "bytes" | "count";

interface Values {
  own: number[];
  inclusive: number[];
  estimated: number[];
}

interface Costs {
  calls: number[];
  /** One for each measure. */
  values: Values[];
}

interface Matrix {
  ranks: number;
  block: number;
  cells: [row: number, column: number, messages: number, bytes: number][];
  sizes: [leastBytes: number, messages: number][];
}

interface Lane {
  name: string;
  function: number[];
  depth: number[];
  start: number[];
  length: number[];
  gaps: [from: number, to: number][];
}

type Place = [lane: number, depth: number, time: number];

interface Timeline {
  lanes: Lane[];
  threads: number;
  endNs: number;
  shortestNs: number;
  messageStep: number;
  messages: [sent: Place, received: Place][];
}

/** As `instr analyze --format json` prints it. */
interface Finding {
  rule: string;
  function: string;
  location: string | null;
  saving_ns: number;
  evidence: string;
  advice: string;
  proven: boolean;
  module: string;
  address: number | null;
}

interface Data {
  program: string;
  run: string;
  hosts: number;
  processes: number;
  threads: number;
  wallNs: number;
  slowdown: number;
  coarselySampled: boolean;
  caveats: string[];
  findings: Finding[];
  categories: string[];
  measures: { name: string; unit: Unit }[];
  functions: Costs & {
    name: string[];
    short: string[];
    module: string[];
    source: string[];
    category: number[];
    lowerBound: number[];
  };
  paths: Costs & { parent: number[]; function: number[] };
  mergedPaths: number;
  edges: Costs & { caller: number[]; callee: number[] };
  heat: { columns: string[]; measures: { functions: number[]; own: (number | null)[][]; categories: number[] }[] };
  matrix: Matrix | null;
  memory: { name: string; resident: number | null; heap: number | null; symmetric: number | null }[];
  timeline: Timeline | null;
}
