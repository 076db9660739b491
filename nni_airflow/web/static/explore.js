// The charts whose axes the reader chooses: the score by one parameter or by two, and the Pareto front.

const CELLS = 40; // along each side of the contour
const LEVELS = 8;
const MOST_POINTS = 2000;

/** The best 50, and an even sample of the others. @param {TrialRow[]} ranked */
const sampleOf = (ranked) => ranked.filter((_, rank) => rank < 50 || rank % Math.ceil(ranked.length / MOST_POINTS) === 0);

/**
 * An axis for one parameter. `share` says how far along it a trial lies, from 0 to 1.
 * @param {StageData} stage
 * @param {string} name
 * @param {TrialRow[]} trials Each has that parameter.
 */
function parameterAxis(stage, name, trials) {
  const values = trials.map((trial) => trial.flat.get(name));
  const { axis, place } = axisFor(values, /log/.test(stage.space?.[name]?._type ?? ""));
  const { data: categories, type } = axis;
  const scaled = type === "log" ? Math.log : Number;
  const [min, max] = [Math.min(...values.map(Number)), Math.max(...values.map(Number))];
  /** @param {unknown} value */
  const share = (value) =>
    categories ? (categories.indexOf(exact(value)) + 0.5) / categories.length : min < max ? (scaled(Number(value)) - scaled(min)) / (scaled(max) - scaled(min)) : 0.5;
  const extent = !categories && min < max && { min, max, axisLabel: { formatter: inFull, hideOverlap: true, showMinLabel: false, showMaxLabel: false } };
  return { axis: { ...axis, ...Chart.axisName(name) }, extent, place, share };
}

/**
 * For each cell of a grid, row by row, the mean of the points' values, weighted by the inverse of their distance.
 * @param {number[][]} points Each has its two shares and its value.
 */
function interpolated(points) {
  return Array.from({ length: CELLS ** 2 }, (_, cell) => {
    const [x, y] = [((cell % CELLS) + 0.5) / CELLS, (Math.floor(cell / CELLS) + 0.5) / CELLS];
    let [sum, weights] = [0, 0];
    for (const point of points) {
      const weight = 1 / ((point[0] - x) ** 2 + (point[1] - y) ** 2 + 1e-4) ** 2;
      sum += weight * point[2];
      weights += weight;
    }
    return sum / weights;
  });
}

export class Explorer {
  /**
   * @param {object} events What a click on a trial does.
   * @param {object} tooltip
   */
  constructor(events, tooltip) {
    this.tooltip = tooltip;
    this.slice = new Chart("Score by parameter", "", { events });
    this.contour = new Chart("Contour", "The stronger the colour, the better the trials nearby rank. The ring marks the best trial.", { events });
    this.pareto = new Chart("Pareto front", "The large points are the trials that no other beats on all objectives.", { events });
    this.charts = [this.pareto, this.slice, this.contour];
  }

  /**
   * @param {StageData} stage
   * @param {{ afresh: boolean }} options
   */
  draw(stage, options) {
    const names = stage.parameterNames.filter((name) => stage.ranked.some((trial) => trial.flat.has(name)));
    this.pareto.element.hidden = stage.objectives.length < 2;
    this.slice.element.hidden = names.length < 1;
    this.contour.element.hidden = names.length < 2;
    this.pareto.update(() => this.describePareto(stage), options);
    this.slice.update(() => this.describeSlice(stage, names), { afresh: true }); // the type of an axis may have changed
    this.contour.update(() => this.describeContour(stage, names), { afresh: true });
  }

  /** @param {StageData} stage */
  describePareto(stage) {
    if (!stage.ranked.length || !stage.front) return "It appears as trials end.";
    const names = stage.objectives.map((_, index) => stage.scoreName(index));
    const [x, y] = ["Objective across", "Objective up"].map((label, index) => names.indexOf(this.pareto.choose(label, names, names[index])));
    /** @param {TrialRow[]} trials */
    const points = (trials) => trials.map((trial) => ({ value: [trial.values[x], trial.values[y]], trial }));
    /** @param {number} index */
    const axis = (index) => ({ name: `${names[index]} (${stage.objectives[index].mode})`, scale: true, axisLabel: { formatter: inFull, hideOverlap: true } });
    const front = points(stage.front.map((number) => stage.trials[number]));
    return {
      tooltip: this.tooltip,
      xAxis: { ...Chart.axisName(""), ...axis(x) },
      yAxis: { ...axis(y), nameTextStyle: { align: "left" } },
      series: [
        { type: "scatter", symbolSize: 6, color: colour("CANCELED"), data: points(stage.ranked) },
        // With more objectives, the front is no line in any two of them.
        { type: "line", symbol: "circle", symbolSize: 9, color: colour("best"), data: front, lineStyle: { width: names.length > 2 ? 0 : 1 } },
      ],
    };
  }

  /**
   * @param {StageData} stage
   * @param {string[]} names
   */
  describeSlice(stage, names) {
    if (!names.length) return "It appears as trials end.";
    const name = this.slice.choose("Parameter", names);
    const all = stage.ranked.filter((trial) => trial.flat.has(name));
    const trials = sampleOf(all);
    const { axis, place } = parameterAxis(stage, name, trials);
    const part = trials.length < all.length ? ` ${trials.length} of ${all.length} are drawn.` : "";
    this.slice.hint.textContent = `${stage.sign > 0 ? "Higher" : "Lower"} is better.${part}`;
    const data = trials.map((trial) => ({ value: [place(trial.flat.get(name)), trial.values[0]], trial, ...(stage.isBest(trial) && { symbolSize: 11, itemStyle: { color: colour("best") } }) })).reverse();
    return {
      tooltip: this.tooltip,
      xAxis: { ...axis, splitLine: { show: false } },
      yAxis: axisFor(trials.map((trial) => trial.values[0])).axis,
      series: [{ type: "scatter", symbolSize: trials.length > 500 ? 3 : 7, color: colour("accent"), data }],
    };
  }

  /**
   * It goes by ranks, since one diverged trial would give all others the same colour.
   * @param {StageData} stage
   * @param {string[]} names
   */
  describeContour(stage, names) {
    if (names.length < 2) return "It takes two parameters.";
    const pair = ["Parameter across", "Parameter up"].map((label, index) => this.contour.choose(label, names, names[index]));
    const trials = sampleOf(stage.ranked.filter((trial) => pair.every((name) => trial.flat.has(name))));
    if (pair[0] === pair[1] || !trials.length) return "Choose two parameters that some trial has together.";
    const [x, y] = pair.map((name) => parameterAxis(stage, name, trials));
    const scores = trials.map((trial) => trial.values[0]);
    const cells = interpolated(trials.map(({ flat, values }) => [x.share(flat.get(pair[0])), y.share(flat.get(pair[1])), scores.indexOf(values[0]) / trials.length]));
    const fill = colour("best");
    /** @param {{ coordSys: { x: number, y: number, width: number, height: number } }} item */
    const renderItem = ({ coordSys: area }) => {
      /** @param {number} column */
      const left = (column) => Math.round(area.x + (area.width * column) / CELLS);
      /** @param {number} row */
      const bottom = (row) => Math.round(area.y + area.height * (1 - row / CELLS));
      const children = cells.map((rank, cell) => {
        const [column, row] = [cell % CELLS, Math.floor(cell / CELLS)];
        const shape = { x: left(column), y: bottom(row + 1), width: left(column + 1) - left(column), height: bottom(row) - bottom(row + 1) };
        return { type: "rect", shape, style: { fill, opacity: 0.8 * (1 - Math.floor(rank * LEVELS) / LEVELS) ** 2 } };
      });
      return { type: "group", children };
    };
    const ring = { symbolSize: 13, itemStyle: { color: colour("card"), borderColor: colour("text"), borderWidth: 2, opacity: 1 } };
    const data = trials.map((trial) => ({ value: [x.place(trial.flat.get(pair[0])), y.place(trial.flat.get(pair[1]))], trial, ...(stage.isBest(trial) && ring) }));
    return {
      tooltip: this.tooltip,
      xAxis: { ...x.axis, ...x.extent, splitLine: { show: false } },
      yAxis: { ...y.axis, ...y.extent, splitLine: { show: false }, nameLocation: "end", nameGap: 10, nameTextStyle: { align: "left" } },
      series: [
        { type: "custom", renderItem, silent: true, data: [data[0].value] },
        { type: "scatter", symbolSize: trials.length > 500 ? 2 : 5, color: colour("text"), z: 3, data },
      ],
    };
  }
}
