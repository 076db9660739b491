// The forms that change a run while it goes.
"use strict";

class Steering {
  constructor(page) {
    this.page = page;
    this.dialog = new FormDialog();
    this.element = this.dialog.element;
  }

  stopTrial({ stage, number }) {
    const set = this.page.stages.get(stage).repeats > 1 ? " Its parameter set then cannot win." : "";
    const effect = `It gets no score, and counts against the budget.${set} The sweep goes on.`;
    this.ask(`Stop trial ${number}`, effect, [], () => ({ action: "stopTrial", stage, number }));
  }

  finish() {
    const rest = this.page.stages.size > 1 ? "The stages after it go on" : `The ${this.page.run.item ? "item" : "sweep"} succeeds`;
    const effect = `Running trials are stopped, and no more start. ${rest} with the best so far.${this.page.run.item ? " Other items are not affected." : ""}`;
    this.ask("Finish early", effect, [], () => ({ action: "finish", stage: this.page.stage.name }));
  }

  addTrial(model = this.page.stage.ranked[0] ?? this.page.stage.trials[0]) {
    const stage = this.page.stages.get(model?.stage ?? this.page.stage.name);
    const names = (stage.tuner !== "Batch" && stage.tuned) || Object.keys(model?.parameters ?? stage.space ?? {});
    const given = Object.fromEntries(names.map((name) => [name, model?.parameters[name]]));
    const fields = Object.entries(given).map(([name, value]) => [name, h("input", { value: exact(value), required: true })]);
    const read = ([name, input]) => [name, input.value === exact(given[name]) ? given[name] : Steering.literal(input.value)];
    const effect = `It runs next${stage.repeats > 1 ? `, ${stage.repeats} times` : ""}, on top of the budget.${model ? ` These values are trial ${model.number}'s.` : ""}`;
    const request = () => ({ action: "addTrial", stage: stage.name, like: model?.number, parameters: Object.fromEntries(fields.map(read)) });
    this.ask("Add a trial", effect, fields, request);
  }

  /** For all items at once, `stage` has only its name. */
  update(stage = this.page.stage) {
    const { run } = this.page;
    const isForAll = !this.page.stage;
    const space = !stage.isDeclared && stage.space && Object.entries(stage.space).map(([name, entry]) => `  ${JSON.stringify(name)}: ${JSON.stringify(entry)}`);
    const fields = {
      maxTrialNumber: [isForAll ? "Trials for each item, or parameter sets with repeats" : `${stage.repeats > 1 ? "Parameter sets" : "Trials"} in all`, h("input", { type: "number", min: 1, value: stage.maxTrialNumber })],
      maxExperimentDuration: ["Time limit, like 90s, 30m, 2h or none", h("input", { value: stage.timeLimit && `${stage.timeLimit}s` })],
      trialConcurrency: [`Trials at once${isForAll || run.item ? ", for all items together" : ""}`, h("input", { type: "number", min: 1, value: run.concurrency, required: true })],
      ...(space && { searchSpace: ["Search space", h("textarea", { rows: 8, required: true, spellcheck: "false" }, `{\n${space.join(",\n")}\n}`)] }),
    };
    const request = () => {
      const edited = Object.entries(fields).filter(([, [, input]]) => input.value !== input.defaultValue);
      const isEmptied = ([key, [, input]]) => key.startsWith("max") && /^\s*(none)?\s*$/i.test(input.value);
      const [changed, unset] = [edited.filter((field) => !isEmptied(field)), edited.filter(isEmptied).map(([key]) => key)];
      const read = ([key, [, input]]) => [key, key === "searchSpace" ? JSON.parse(input.value) : Steering.literal(input.value)];
      return { action: "update", stage: stage.name, ...Object.fromEntries(changed.map(read)), ...(unset.length && { unset }) };
    };
    const subject = isForAll ? "Each item that has not ended" : run.item ? `The item ${run.item.key}` : "This run";
    this.ask("Change the sweep", `${subject} changes, and the sweep's file does not. Finished trials stay. A limit that you empty is removed, and without any it runs until you finish it.`, Object.values(fields), request);
  }

  /** A number, a list or the like if it reads as one, and otherwise text. */
  static literal(text) {
    try {
      return JSON.parse(text);
    } catch {
      return text.trim() && Number.isFinite(Number(text)) ? Number(text) : text;
    }
  }

  ask(title, effect, fields, request) {
    this.dialog.ask(title, effect, fields, () => this.page.source.steer(request()), () => this.page.refresh());
  }
}
