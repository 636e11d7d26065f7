// The look that all charts share. Colours come from the style sheet.

const colour = (name) => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim();

function tint(name, opacity) {
  const channels = colour(name).match(/\w\w/g).map((pair) => parseInt(pair, 16));
  return `rgba(${channels}, ${opacity})`;
}

function draw(id, traces, { xaxis, yaxis, ...layout }) {
  const axis = { gridcolor: colour("rule"), linecolor: colour("rule"), zeroline: false, fixedrange: true };
  return Plotly.react(
    id,
    traces,
    {
      font: { family: getComputedStyle(document.body).fontFamily, size: 12, color: colour("soft") },
      hoverlabel: { bgcolor: colour("card"), bordercolor: colour("range"), font: { color: colour("ink") } },
      margin: { l: 48, r: 8, t: 8, b: 42 },
      paper_bgcolor: "rgba(0,0,0,0)",
      plot_bgcolor: "rgba(0,0,0,0)",
      showlegend: false,
      xaxis: { ...axis, showgrid: false, showline: true, ...xaxis },
      yaxis: { ...axis, ticklabelstandoff: 6, ...yaxis },
      ...layout,
    },
    { displayModeBar: false, responsive: true, showTips: false, doubleClick: false },
  );
}

const ruler = document.createElement("canvas").getContext("2d");

function textWidth(text) {
  ruler.font = `12px ${getComputedStyle(document.body).fontFamily}`;
  return ruler.measureText(text).width;
}

const axisTitle = (text) => ({ text, font: { size: 12 }, standoff: 8 });
