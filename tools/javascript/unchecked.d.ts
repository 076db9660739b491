// What the checked scripts use of common.js and history.js, which have no types of their own.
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
