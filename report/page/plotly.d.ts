// As much of plotly.js as the page uses.

type Range2 = [from: number, to: number];

interface Plot extends HTMLElement {
  layout: Record<"xaxis" | "yaxis", { range: Range2 }>;
  on(event: "plotly_hover", listener: (event: { points: { pointNumber: [number, number] }[] }) => void): void;
  on(event: "plotly_relayout", listener: () => void): void;
}

declare const Plotly: {
  newPlot(target: HTMLElement, traces: object[], layout: object, options: object): Promise<Plot>;
  relayout(plot: Plot, changes: object): Promise<Plot>;
};
