const {recordings, firstIndex, scores} = await loadData();
const SCORE_AXIS = {yLabel: "score", yRange: [-0.05, 1.05], height: 170};

async function showRecording(parent, recording) {
  append(parent, "h2", recording.name);
  append(parent, "p", recording.state ? `${recording.state}: bearing verdict ${recording.label}` : recording.label, `headline ${recording.state}`);
  append(parent, "p", recording.reason);
  appendTable(parent, null, Object.entries(recording.measurements), "measurements");
  if (recording.channels) appendTable(parent, ...recording.channels);
  if (recording.evidence) await showEvidence(parent, recording.evidence);
  else if (recording.label !== "refused") append(parent, "p", "Diagnose this file alone to see its plots.", "aside");
  if (recording.scores) {
    await showLines(parent, {title: "Scores over time", xLabel: "start of the window (s)", ...SCORE_AXIS, ...recording.scores});
  }
  if (recording.image) {
    append(parent, "h3", "The model's input");
    Object.assign(append(parent, "img"), {src: `data:image/png;base64,${recording.image}`, alt: "The model's input"});
  }
}

const select = createSelector(document.getElementById("details"), recordings, showRecording, "recording", getListRows());
if (scores) {
  await showLines(document.getElementById("overview"), {
    title: "Scores in file order", xLabel: "row of the table", ...SCORE_AXIS, ...scores,
    describe: index => recordings[index].name, onSelect: select,
  });
}
await select(firstIndex);
