const machines = await loadData();
const STATE_COLOURS = {
  baseline: "#5b7fa6", ok: "#1b7f5c", watch: "#d9a400", alert: "#d95f02", danger: "#a50f2d", stopped: "#7b8491", unusable: "#4b3f72",
};
const SPECTROGRAM_WIDTH = 600, NOT_COMPARED = 255;

function getAxisOptions({label, x}) {
  const step = (x.at(-1) - x[0]) / (x.length - 1) || 1;
  return {xLabel: label, x_axis_type: label === "date" ? "datetime" : "linear", xRange: [x[0] - step / 2, x.at(-1) + step]};
}

/** Tint the background with the machine's state from each recording to the next. */
function drawStates(plot, {x, states}, end) {
  const starts = [...states.keys()].filter(index => states[index] !== states[index - 1]);
  plot.vstrip({
    x0: starts.map(index => x[index]), x1: starts.map((_, run) => x[starts[run + 1]] ?? end),
    fill_color: starts.map(index => STATE_COLOURS[states[index]]), fill_alpha: 0.13, line_color: null,
  });
}

async function showSpectrogram(parent, axis, {channel, codes, x, bandHz, maxDb}) {
  const increases = decodeBase64(codes), bandCount = increases.length / x.length, [bottom, top] = bandHz.map(Math.log10);
  const options = getAxisOptions(axis), end = options.xRange[1];
  const getIncrease = (position, band) => {
    const increase = increases[x.findLastIndex(start => start <= position) * bandCount + band];
    return increase === undefined || increase === NOT_COMPARED ? NaN : increase;
  };
  const {plot, show} = createPanel(parent, {
    title: `Spectrogram, channel ${channel}`, yLabel: "frequency (Hz)", yRange: [bottom, top], height: 260, ...options,
    caption: `Each band's increase over the baseline, from 0 dB (light) to ${maxDb} dB (dark).`,
  });
  const pixels = new Float32Array(bandCount * SPECTROGRAM_WIDTH).map((_, index) => getIncrease(
    x[0] + (index % SPECTROGRAM_WIDTH + 0.5) / SPECTROGRAM_WIDTH * (end - x[0]), Math.floor(index / SPECTROGRAM_WIDTH)));
  drawImage(plot, pixels, [bandCount, SPECTROGRAM_WIDTH], {x: x[0], y: bottom, dw: end - x[0], dh: top - bottom},
    {palette: Bokeh.Palettes.Magma256.toReversed(), low: 0, high: maxDb, nan_color: "#ccc"});
  plot.yaxis.ticker = new Bokeh.FixedTicker({ticks: [1, 2, 3, 4]});
  plot.yaxis.major_label_overrides = new Map([[1, "10"], [2, "100"], [3, "1k"], [4, "10k"]]);
  await show((position, y) => {
    const increase = getIncrease(position, Math.min(Math.max(Math.floor((y - bottom) / (top - bottom) * bandCount), 0), bandCount - 1));
    const time = axis.times[Math.max(axis.x.findLastIndex(start => start <= position), 0)];
    return `${time}, ${formatNumber(10 ** y, 2)} Hz: ${isNaN(increase) ? "not compared" : `+${increase} dB`}`;
  });
}

async function showMachine(parent, {name, label, state, since, summary, notes, axis, ...machine}) {
  if (machines.length > 1) append(parent, "h2", name);
  append(parent, "p", `${label} ${since}`, `headline ${state}`);
  appendTable(parent, null, Object.entries(summary), "measurements");
  for (const note of notes) append(parent, "p", note, "note");
  for (const [index, {title, yLabel, lines}] of (machine.trends ?? []).entries()) {
    const options = getAxisOptions(axis);
    await showLines(parent, {
      title: `Trend of the ${title}`, yLabel, x: axis.x, height: index ? 190 : 260, ...options,
      caption: index ? "" : "The background shows the state: blue baseline, green ok, yellow watch, orange alert, red danger.",
      lines: lines.map(line => line.state ? {...line, colour: STATE_COLOURS[line.state], dash: "dashed"} : line),
      describe: row => `${axis.times[row]} (${axis.states[row]})`,
      decorate: plot => drawStates(plot, axis, options.xRange[1]),
    });
  }
  if (machine.spectrogram) await showSpectrogram(parent, axis, machine.spectrogram);
  if (machine.recordings?.length) {
    append(parent, "h2", "Evidence");
    if (machine.recordings.length === 1) append(parent, "p", `${machine.recordings[0].name}: ${machine.recordings[0].label}`);
    const showRecording = (section, {evidence, baseline}) => showEvidence(section, evidence, baseline);
    await createSelector(append(parent, "div"), machine.recordings, showRecording, "recording")(0);
  }
  for (const [title, [header, rows]] of [["Changes of state", machine.transitions], ["Latest levels while running", machine.levels]]) {
    if (!rows.length) continue;
    append(parent, "h3", title);
    appendTable(parent, header, rows);
  }
}

await createSelector(document.getElementById("details"), machines, showMachine, "machine", getListRows())(0);
