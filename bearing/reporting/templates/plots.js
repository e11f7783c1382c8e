// Plots shared by the diagnosis and monitor pages. User text goes only into `textContent`, never into BokehJS.
const COLOURS = ["#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000"];
const TRACE_COLOUR = "#24476b", FOUND_COLOUR = "#D55E00", REFERENCE_COLOUR = "#7b8591";
const MAX_HARMONIC = 10, SNAP_PIXELS = 6;
const viewsByContainer = new Map();

const decodeBase64 = text => Uint8Array.from(atob(text), character => character.charCodeAt(0));
const formatNumber = (value, digits = 3) => String(Number(value.toPrecision(digits)));
const formatFrequency = (hertz, rpm) => `${formatNumber(hertz, 4)} Hz` + (rpm ? `, ${(60 * hertz / rpm).toFixed(2)}×` : "");

async function loadData() {
  const compressed = new Blob([decodeBase64(document.getElementById("payload").textContent)]);
  return new Response(compressed.stream().pipeThrough(new DecompressionStream("gzip"))).json();
}

function decodeTrace({codes, low, high, exponent, start, step}) {
  const y = Array.from(decodeBase64(codes), code => low + (high - low) * (code / 255) ** exponent);
  return {x: y.map((_, index) => start + index * step), y, step};
}

function append(parent, tag, textContent = "", className = "") {
  return parent.appendChild(Object.assign(document.createElement(tag), {textContent, className}));
}

function appendTable(parent, header, rows, className = "") {
  const table = append(append(parent, "div", "", "scroll"), "table", "", className);
  for (const [tag, cells] of [...(header ? [["th", header]] : []), ...rows.map(row => ["td", row])]) {
    const row = append(table, "tr");
    for (const cell of cells) append(row, tag, cell);
  }
}

function appendInput(parent, text, properties, onChange) {
  const label = append(parent, "label");
  const input = Object.assign(append(label, "input"), properties);
  label.append(text);
  input.addEventListener("input", onChange);
  return input;
}

const getListRows = () => [...document.querySelectorAll(".list tr")].slice(1);

/** Show one of `items` in `details`, chosen by a menu or by table `rows`. Returns a function that selects by index. */
function createSelector(details, items, showItem, noun, rows = []) {
  const navigation = append(details, "nav"), parent = append(details, "section");
  navigation.style.display = items.length > 1 ? "" : "none";
  const previous = append(navigation, "button", "‹"), menu = append(navigation, "select"), next = append(navigation, "button", "›");
  [previous.ariaLabel, menu.ariaLabel, next.ariaLabel] = [`Previous ${noun}`, `Select a ${noun}`, `Next ${noun}`];
  for (const item of items) append(menu, "option", `${item.name}: ${item.label}`);

  // Plots are built asynchronously, so a selection waits for the one before it.
  let pending = Promise.resolve();
  function select(index) {
    menu.selectedIndex = index = (index + items.length) % items.length;
    rows.forEach((row, rowIndex) => row.ariaCurrent = rowIndex === index ? "true" : null);
    parent.ariaBusy = "true";
    return pending = pending.then(async () => {
      if (index !== menu.selectedIndex) return;
      parent.style.minHeight = `${parent.offsetHeight}px`;  // This keeps the scroll position.
      for (const [container, view] of viewsByContainer) {
        if (parent.contains(container) && viewsByContainer.delete(container)) view.remove();
      }
      parent.replaceChildren();
      await showItem(parent, items[index]);
      parent.style.minHeight = "";
      parent.ariaBusy = String(index !== menu.selectedIndex);
    }).catch(reportError);
  }
  previous.onclick = () => select(menu.selectedIndex - 1);
  next.onclick = () => select(menu.selectedIndex + 1);
  menu.onchange = () => select(menu.selectedIndex);
  rows.forEach((row, index) => {
    row.tabIndex = 0;
    for (const cell of [...row.cells].slice(1)) cell.classList.toggle("text", cell.textContent.length > 40);
    row.classList.add(items[index].state ?? "unknown");
    row.onclick = () => { select(index); details.scrollIntoView(); };
    row.onkeydown = event => event.key === "Enter" && row.click();
  });
  return select;
}

/** Append a titled plot. Draw on `plot`, and then await `show` with a function from the pointer's position to a readout. */
function createPanel(parent, {title, caption, xLabel, yLabel, xRange, yRange, height = 240, isSquare = false, ...options}) {
  append(parent, "h3", title);
  if (caption) append(parent, "p", caption, "aside");
  const controls = append(parent, "div", "", "controls"), container = append(parent, "div", "", "plot");
  const readout = append(parent, "p", "", "readout");
  if (isSquare) container.style.maxWidth = `${height}px`;
  const boxZoom = new Bokeh.BoxZoomTool({dimensions: isSquare ? "both" : "auto"});
  const wheelZoom = new Bokeh.WheelZoomTool({dimensions: isSquare ? "both" : "width", modifiers: {ctrl: true}, visible: false});
  const zoom = {dimensions: isSquare ? "both" : "width", factor: 0.4};
  const handlers = {};
  const update = {execute: ({x, y}) => readout.textContent = handlers.describe(x, y)};
  const plot = Bokeh.Plotting.figure({
    js_event_callbacks: {mousemove: [update], tap: [update, {execute: ({x}) => handlers.onTap?.(x)}]},
    sizing_mode: "stretch_width", height, toolbar_location: "above", x_axis_label: xLabel, y_axis_label: yLabel,
    x_range: xRange, y_range: yRange, ...options,
    tools: [boxZoom, new Bokeh.PanTool(), wheelZoom, new Bokeh.ZoomInTool(zoom), new Bokeh.ZoomOutTool(zoom), new Bokeh.ResetTool()],
  });
  // On a touch screen a drag must scroll the page, until the user selects a tool.
  const isTouch = matchMedia("(pointer: coarse)").matches;
  plot.toolbar.setv({logo: null, active_drag: isTouch ? null : boxZoom, active_scroll: isTouch ? null : wheelZoom});
  plot.axis.axis_label_text_font_style = "normal";
  plot.xgrid.visible = false;

  async function show(describe, onTap) {
    Object.assign(handlers, {describe, onTap});
    viewsByContainer.set(container, await Bokeh.Plotting.show(plot, container));
  }
  return {plot, controls, show};
}

function drawImage(plot, pixels, shape, extent, colourScale) {
  const image = Bokeh.require("core/util/ndarray").ndarray(pixels, {dtype: "float32", shape});
  plot.image({image: [image], ...extent, color_mapper: new Bokeh.LinearColorMapper(colourScale)});
}

/** Find the index of the largest magnitude within a few pixels of `x`. */
function findPeak(plot, trace, x) {
  const radius = SNAP_PIXELS * (plot.x_range.end - plot.x_range.start) / plot.inner_width;
  const findIndex = value => Math.min(Math.max(Math.round((value - trace.x[0]) / trace.step), 0), trace.x.length - 1);
  let peak = findIndex(x - radius);
  for (let index = peak; index <= findIndex(x + radius); index++) {
    if (Math.abs(trace.y[index]) > Math.abs(trace.y[peak])) peak = index;
  }
  return peak;
}

/** Plot named lines over common `x` values. `decorate` can draw further glyphs under them. */
async function showLines(parent, {x, lines, describe, onSelect, decorate, ...options}) {
  const {plot, controls, show} = createPanel(parent, options);
  decorate?.(plot);
  lines.forEach((line, index) => {
    const color = line.colour ?? COLOURS[index % COLOURS.length], y = Array.from(line.y, value => value ?? NaN);
    const renderers = [plot.line({x, y, color, line_width: line.width ?? 1.5, line_dash: line.dash ?? "solid"})];
    if (x.length <= 150 && !line.dash) renderers.push(plot.scatter({x, y, color, size: 4}));
    const toggle = event => renderers.forEach(renderer => renderer.visible = event.target.checked);
    const input = appendInput(controls, line.name, {type: "checkbox", checked: true}, toggle);
    input.style.accentColor = color;
  });
  const findNearest = position => x.reduce((best, value, index) => Math.abs(value - position) < Math.abs(x[best] - position) ? index : best, 0);
  await show(position => {
    const index = findNearest(position);
    const values = lines.filter(line => line.y[index] !== null).map(line => `${line.name} ${formatNumber(line.y[index])}`);
    return `${describe?.(index) ?? formatNumber(x[index], 4)}: ${values.join(", ")}`;
  }, position => onSelect?.(findNearest(position)));
}

async function showWaveform(parent, {minima, maxima, excerpt, unit}) {
  const lower = decodeTrace(minima), upper = decodeTrace(maxima), samples = excerpt && decodeTrace(excerpt);
  const initial = samples ?? upper;
  const {plot, show} = createPanel(parent, {
    title: unit ? `Waveform (${unit})` : "Waveform", xLabel: "time (s)", yLabel: "amplitude", height: 200,
    caption: samples ? "The samples around the highest peak. Zoom out for the outline of the whole recording."
      : "The outline of the recording. A report with fewer entries also has its samples, and finer spectra.",
    xRange: [initial.x[0], initial.x.at(-1)],
  });
  const outline = plot.varea({x: upper.x, y1: lower.y, y2: upper.y, fill_color: TRACE_COLOUR, fill_alpha: samples ? 0.12 : 0.6});
  outline.level = "underlay";
  if (samples) plot.line({x: samples.x, y: samples.y, color: TRACE_COLOUR, line_width: 0.6});
  await show(x => {
    const trace = x >= initial.x[0] && x <= initial.x.at(-1) ? initial : upper, index = findPeak(plot, trace, x);
    return `${trace.x[index].toFixed(4)} s: ${formatNumber(trace.y[index])} ${unit}`;
  });
}

/** Plot a spectrum with switchable cursors. Only those of a fault that was found are solid, coloured and on at first. */
async function showSpectrum(parent, {spectrum, baseline, rpm, cursors, unit, minHeight = 0, showsFault, ...options}) {
  const trace = decodeTrace(spectrum), maxHz = trace.x.at(-1);
  const height = 1.2 * Math.max(spectrum.high, baseline?.high ?? 0, minHeight);
  const initialMaxHz = showsFault || !rpm ? maxHz : Math.min(maxHz, 21 * rpm / 60);
  const {plot, controls, show} = createPanel(parent, {...options, xLabel: "frequency (Hz)", xRange: [0, initialMaxHz], yRange: [0, height]});
  const layers = [];
  let speedInput;
  const getRpm = () => speedInput?.valueAsNumber > 0 ? speedInput.valueAsNumber : rpm;
  if (rpm) {
    for (const cursor of [...cursors, {name: "1×", order: 1}]) {
      const isFound = Boolean(cursor.isFound && showsFault), color = isFound ? FOUND_COLOUR : REFERENCE_COLOUR;
      const [harmonics, sidebands] = [0, 1].map(() => new Bokeh.ColumnDataSource({data: {x: [], text: []}}));
      const x = {field: "x"};
      plot.vspan(x, {source: harmonics, line_color: color, line_width: isFound ? 1.5 : 1, line_alpha: 0.7, line_dash: isFound ? "solid" : "dashed"});
      plot.vspan(x, {source: sidebands, line_color: color, line_dash: "dotted"});
      plot.text({x, y: height, text: {field: "text"}, source: harmonics, text_color: color, text_font_size: "11px", text_baseline: "top", x_offset: 3, y_offset: 2 + 12 * (layers.length % 2)});
      const checked = isFound || (cursor.order === 1 && !showsFault);
      const input = appendInput(controls, isFound ? `${cursor.name} (found)` : cursor.name, {type: "checkbox", checked}, updateCursors);
      input.style.accentColor = color;
      // A fault that was found is marked at its measured frequency, which slip moves from the nominal one.
      const order = isFound && cursor.measuredHz ? 60 * cursor.measuredHz / rpm : cursor.order;
      layers.push({...cursor, order, input, harmonics, sidebands});
    }
    speedInput = appendInput(controls, "rpm", {type: "number", step: "any", value: formatNumber(rpm, 5)}, updateCursors);
  }
  const sidebandInput = rpm && cursors.length && appendInput(controls, "sidebands", {type: "checkbox"}, updateCursors);

  function updateCursors() {
    const shaftHz = getRpm() / 60;
    for (const {name, order, spacing, input, harmonics, sidebands} of layers) {
      const count = input.checked ? Math.min(MAX_HARMONIC, Math.floor(maxHz / (order * shaftHz))) : 0;
      const x = Array.from({length: count}, (_, index) => (index + 1) * order * shaftHz);
      harmonics.data = {x, text: x.map((_, index) => index ? "" : name)};
      const offsets = spacing && sidebandInput?.checked ? [-2, -1, 1, 2] : [];
      sidebands.data = {x: x.flatMap(hertz => offsets.map(offset => hertz + offset * spacing * shaftHz))};
    }
  }
  updateCursors();
  if (baseline) {
    const {x, y} = decodeTrace(baseline), line = plot.line({x, y, color: COLOURS[2], line_width: 1});
    const input = appendInput(controls, "baseline", {type: "checkbox", checked: true}, () => line.visible = input.checked);
    input.style.accentColor = COLOURS[2];
  }
  plot.line({x: trace.x, y: trace.y, color: TRACE_COLOUR, line_width: 1});
  await show(x => {
    const index = findPeak(plot, trace, x);
    return `${formatFrequency(trace.x[index], getRpm())}: ${formatNumber(trace.y[index])} ${unit}`;
  });
}

async function showRecurrence(parent, {waveform, rpm}) {
  const {y: envelope, step} = decodeTrace(waveform), y = envelope.map(Math.log1p), count = y.length - 2, span = 1000 * step * count;
  // The Euclidean distance between states of three consecutive values of the log envelope, without a threshold.
  const distances = Float32Array.from({length: count * count}, (_, index) => {
    const row = Math.floor(index / count), column = index % count;
    return Math.hypot(y[row] - y[column], y[row + 1] - y[column + 1], y[row + 2] - y[column + 2]);
  });
  const {plot, show} = createPanel(parent, {
    title: "Recurrence plot of the envelope", xLabel: "time (ms)", yLabel: "time (ms)", xRange: [0, span], yRange: [0, span],
    caption: "Dark pixels join similar states. Periodic impacts draw a regular grid, whose spacing is their period.",
    height: Math.min(440, parent.clientWidth), isSquare: true,
  });
  drawImage(plot, distances, [count, count], {x: 0, y: 0, dw: span, dh: span}, {palette: Bokeh.Palettes.Viridis256});
  await show((x, y) => `lag ${formatNumber(Math.abs(x - y))} ms: ${formatFrequency(1000 / Math.max(Math.abs(x - y), 1000 * step), rpm)}`);
}

/** Plot the curves of one channel, optionally over the spectra of a `baseline` recording. */
async function showEvidence(parent, evidence, baseline) {
  const {envelope, velocity, cursors, isCalibrated} = evidence;
  const cursorNote = evidence.rpm ? " Grey dashed cursors only mark where a frequency would lie." : " Give rpm= for cursors and orders.";
  append(parent, "p", "Point at or tap a plot for a readout. To zoom, drag, scroll with Ctrl, or use its toolbar.", "aside");
  if (envelope) {
    await showSpectrum(parent, {
      title: "Envelope spectrum", yLabel: "× noise floor", unit: "× noise floor", minHeight: 8, showsFault: true,
      caption: `Demodulated from ${envelope.band.map(Math.round).join(" to ")} Hz.${cursorNote}`,
      spectrum: envelope.spectrum, baseline: baseline?.envelope, rpm: envelope.rpm, cursors,
    });
  }
  if (velocity) {
    await showSpectrum(parent, {
      title: "Velocity spectrum", yLabel: isCalibrated ? "mm/s RMS" : "fraction of RMS", unit: isCalibrated ? "mm/s" : "of the RMS velocity",
      caption: isCalibrated ? "" : "The unit is unknown, so the signal is taken to be acceleration. Give unit= for mm/s.",
      spectrum: velocity, baseline: baseline?.velocity, rpm: evidence.rpm, cursors,
    });
  }
  await showWaveform(parent, evidence);
  if (envelope) await showRecurrence(parent, envelope);
}
