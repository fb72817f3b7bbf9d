//! Renders what each member of a meeting spent.

use chat::ChatUsage;
use console::{Alignment, measure_text_width, pad_str};

use super::report::MeetingReport;
use crate::record::{FACILITATOR, names};

impl MeetingReport {
    /// The cells of the cost table: a header, each seat, the facilitator and the total.
    pub fn cost_rows(&self) -> Vec<[String; 8]> {
        let row = |name: &str, model: &str, usage: &ChatUsage| {
            let approximate = if usage.estimated { "~" } else { "" };
            let cost = usage.cost.map_or_else(|| "unknown".into(), |cost| format!("${cost:.4}"));
            let (input, output) =
                (format!("{approximate}{}", usage.input), format!("{approximate}{}", usage.output));
            let time = format!("{:.1} s", usage.ms as f64 / 1000.0);
            [
                name.into(),
                model.into(),
                usage.calls.to_string(),
                input,
                usage.cached.to_string(),
                output,
                cost,
                time,
            ]
        };
        let mut total = row("Total", "", &self.total);
        let is_unpriced = |usage: &ChatUsage| usage.cost.is_none() && usage.tokens() > 0;
        if self.total.cost.is_some() && self.seats.iter().any(|seat| is_unpriced(&seat.usage)) {
            total[6].insert_str(0, "at least ");
        }
        let header = ["Seat", "Model", "Calls", "Tokens in", "Cached", "Tokens out", "Cost", "Time"]
            .map(str::to_owned);
        let seats = self.seats.iter().map(|seat| row(&seat.name, &seat.model, &seat.usage));
        [header].into_iter().chain(seats).chain([row(FACILITATOR, "", &self.facilitator), total]).collect()
    }

    /// The costs as a Markdown table whose columns also line up as plain text.
    pub fn cost_table(&self) -> String {
        let mut rows = self.cost_rows();
        let widths: [usize; 8] = std::array::from_fn(|column| {
            rows.iter().map(|row| measure_text_width(&row[column])).max().unwrap_or(0)
        });
        rows.insert(1, widths.map(|width| "-".repeat(width)));
        let cell = |(text, width): (&String, usize)| {
            format!("| {} ", pad_str(&names::line(text).replace('|', "\\|"), width, Alignment::Left, None))
        };
        let line = |row: &[String; 8]| row.iter().zip(widths).map(cell).collect::<String>() + "|\n";
        rows.iter().map(line).collect()
    }
}
