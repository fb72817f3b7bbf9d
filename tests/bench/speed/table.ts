/** The figures of one part of the benchmark: a row for each job, and a column for each size of input. */

const BASELINES = ["floor", "original", "peer"];

export class Table {
  rows = [];
  #column = -1;
  #next = 0;

  constructor({ title, unit, sizes, rows = [] }) {
    Object.assign(this, { title, unit, sizes, rows });
  }

  nextColumn() {
    [this.#column, this.#next] = [this.#column + 1, 0];
  }

  /** `via` is shell, Pi or MCP, or else a floor, the original or a peer, beside which the rows just above it stand. */
  add(via, name, figure, command?) {
    if (!figure) return;
    const at = this.rows.findIndex((row, index) => index >= this.#next && row.via === via && row.name === name);
    if (at < 0) this.rows.splice(this.#next, 0, { via, name, command, cells: [] });
    else this.#next = at;
    this.rows[this.#next++].cells[this.#column] = figure;
    console.error(`${this.title}, ${this.sizes[this.#column]}: ${via}: ${name}: ${cell(figure)}`);
  }

  /** Each job of an original with the last row of ours above it, which is the same job done the same way. */
  comparisons() {
    return this.rows.flatMap((theirs, index) => {
      if (theirs.via !== "original") return [];
      const ours = this.rows.slice(0, index).findLast(({ via }) => !BASELINES.includes(via));
      const at = theirs.cells.findLastIndex(Boolean);
      return { ...ours, ratio: theirs.cells[at].ms / ours.cells[at].ms, size: this.sizes[at] };
    });
  }

  render() {
    const line = (cells) => `| ${cells.join(" | ")} |`;
    const heads = ["", "", ...this.sizes.map((size) => `${size.toLocaleString("en")} ${this.unit}`.trim())];
    const rows = this.rows.map((row) => {
      const cells = [row.via, row.name, ...this.sizes.map((_, at) => cell(row.cells[at]))];
      return line(BASELINES.includes(row.via) ? cells.map((text) => text && `*${text}*`) : cells);
    });
    return [line(heads), line(heads.map(() => "---")), ...rows].join("\n");
  }
}

export const number = (value) => (value < 10 ? value.toFixed(1) : Math.round(value).toLocaleString("en"));
const time = (ms) => (ms < 10_000 ? `${number(ms)} ms` : `${number(ms / 1000)} s`);

function cell(figure) {
  if (!figure) return "";
  const waiting = figure.requests ? ` (${time(figure.waiting)} in ${figure.requests.toLocaleString("en")})` : "";
  return `${time(figure.ms)}${waiting}${figure.mb ? `, ${Math.round(figure.mb)} MB` : ""}`;
}
