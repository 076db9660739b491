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
declare function withSpread(mean: number, spread: number | null, format?: (value: unknown) => string): string;
declare function inFull(value: unknown): string;
declare function formatFor(values: unknown[]): (value: unknown) => string;
declare function summarizerFor(sets: unknown[]): (parameters: unknown) => string;
declare function flatten(parameters: unknown): Map<string, unknown>;
declare function count(number: number, noun: string): string;
declare function colour(name: string): string;
declare function scrolling(label: string, content: HTMLElement): HTMLElement;
declare function axisFor(
  values: unknown[],
  isLogarithmic?: boolean,
): { axis: { type: string; data?: string[] }; place(value: unknown): unknown };
declare function statesInBrief(counts: Record<string, number>, whole: number): HTMLElement[];
declare function sweepChooser(sweeps: string[], chosen: string): HTMLElement | false;
declare function describeHistory(history: object, panel: ChampionPanel, actions: object, hasItems: boolean): unknown[];
declare function describeCharts(history: object): unknown[];

declare class Chart {
  static all: Set<Chart>;
  static legend: object;
  static axisName(name: string): object;
  static tooltip(describe: (item: { data: { note: string } }) => string): object;
  constructor(title: string, hint: string, options?: { events: object });
  element: HTMLElement;
  hint: HTMLElement;
  update(describe: () => object | string, options?: { afresh: boolean }): void;
  choose(label: string, names: string[], byDefault?: string): string;
  discard(): void;
}

interface TrialRow {
  number: number;
  values: number[];
  flat: Map<string, unknown>;
}

interface StageData {
  trials: TrialRow[];
  ranked: TrialRow[];
  front: number[] | null;
  parameterNames: string[];
  objectives: { metric: string; mode: string | null }[];
  space: Record<string, { _type?: string }> | null;
  sign: number;
  scoreName(index: number): string;
  isBest(trial: TrialRow): boolean;
}

declare class ServerSource {
  constructor(query: { run: string | null; sweep: string; item?: string });
}

declare class SnapshotSource {
  constructor(snapshot: object);
}

declare class SweepPage {
  constructor(source: ServerSource | SnapshotSource, items: object, modules: object, options?: { mayEdit: boolean; chooser: () => unknown });
  run?: { status: string };
  stages: Map<string, unknown>;
  drawer: { open(stage: string, numbers: number[]): Promise<void> };
  enter(): void;
  leave(options: { forGood: boolean }): void;
  refresh(): Promise<void>;
  showStage(name: string): void;
}
