// What the checked scripts use of common.js, sweep.js and history.js, which have no types of their own.
declare function h(tag: string, properties?: Record<string, unknown>, ...children: unknown[]): HTMLElement;
declare function redraw(element: HTMLElement, ...children: unknown[]): void;
declare function button(text: string, onclick: () => void, more?: Record<string, unknown>): HTMLElement;
declare function notice(state: string, ...content: unknown[]): HTMLElement;
declare function tile(name: string, figure: string, ...more: unknown[]): HTMLElement;
declare function section(title: string, headings: string[], rows: unknown[][]): HTMLElement;
declare function show(value: unknown): string;
declare function summarize(parameters: unknown): string;
declare function when(seconds: number): string;
declare function ask(route: string, query?: Record<string, unknown>, body?: object): Promise<unknown>;
declare function nothing(...content: unknown[]): HTMLElement;
declare function badge(state: string): HTMLElement;
declare function table(headings: (string | HTMLElement)[], rows: unknown[][]): HTMLElement;
declare function inWords(state: string): string;
declare function exact(value: unknown): string;
declare function withSpread(mean: number, spread: number | null): string;
declare function statesInBrief(counts: Record<string, number>, whole: number): HTMLElement[];
declare function sweepChooser(sweeps: string[], chosen: string): HTMLElement | false;
declare function describeHistory(history: object, panel: ChampionPanel, hasItems: boolean): unknown[];
declare function describeCharts(history: object): unknown[];

declare class Chart {
  static all: Set<Chart>;
  discard(): void;
}

declare class ServerSource {
  constructor(query: { run: string | null; sweep: string; item?: string });
}

declare class SnapshotSource {
  constructor(snapshot: object);
}

declare class SweepPage {
  constructor(source: ServerSource | SnapshotSource, items: object, options?: { mayEdit: boolean; chooser: () => unknown });
  run?: { status: string };
  stages: Map<string, unknown>;
  drawer: { open(stage: string, numbers: number[]): Promise<void> };
  enter(): void;
  leave(options: { forGood: boolean }): void;
  refresh(): Promise<void>;
  showStage(name: string): void;
}
