/** Draws how many times faster than its original each job is, at the largest size that both ran. */
import { number } from "./table.ts";

const [LEFT, DECADE, LINE, TOP] = [380, 70, 19, 46];
const [LOW, HIGH] = [-2, 4];
const COLOURS = { shell: "#0072b2", Pi: "#009e73", MCP: "#cc79a7" };

const x = (ratio) => Math.round(LEFT + DECADE * (Math.min(Math.max(Math.log10(ratio), LOW), HIGH) - LOW));
const label = (left, top, words, style = "") =>
  `<text x="${left}" y="${top}" ${style}>${words.replaceAll("`", "").replaceAll("&", "&amp;").replaceAll("<", "&lt;")}</text>`;

export function chart(tables) {
  const marks = [];
  let y = TOP;
  for (const table of tables) {
    const bars = table.comparisons();
    if (bars.length === 0) continue;
    y += LINE + 6;
    marks.push(label(12, y, table.title, 'font-weight="bold"'));
    for (const { via, name, ratio, size } of bars) {
      y += LINE;
      const [from, to] = [x(1), x(ratio)].sort((a, b) => a - b);
      const input = table.unit && ` (${size.toLocaleString("en")} ${table.unit})`;
      marks.push(
        label(24, y, `${via}: ${name}${input}`),
        `<rect x="${from}" y="${y - 11}" width="${Math.max(to - from, 1)}" height="13" fill="${COLOURS[via]}"/>`,
        label(to + 5, y, `${ratio < 1 ? ratio.toPrecision(1) : number(ratio)}×`),
      );
    }
  }
  const grid = [0.01, 0.1, 1, 10, 100, 1000, 10_000].flatMap((ratio) => [
    `<path d="M${x(ratio)} ${TOP + 6}V${y + 8}" stroke="${ratio === 1 ? "#333" : "#ccc"}"/>`,
    label(x(ratio), TOP, `${ratio.toLocaleString("en")}×`, 'text-anchor="middle"'),
  ]);
  const [width, height] = [x(10_000) + 40, y + 20];
  return [
    `<svg xmlns="http://www.w3.org/2000/svg" width="${width}" height="${height}" font-family="sans-serif" font-size="12">`,
    "<title>Times faster than the original</title>",
    '<rect width="100%" height="100%" fill="white"/>',
    label(12, 22, "Times faster than the original (log scale)", 'font-size="15" font-weight="bold"'),
    ...grid,
    ...marks,
    "</svg>\n",
  ].join("\n");
}
