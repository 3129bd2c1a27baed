//! Reports for a terminal.

use std::fmt;

use super::stats::ratio;
use super::units::{self, ms_column, or_unknown, percent, printable, rate, some_of, time};
use super::{Layer, Profile, Timing};
use crate::run::Launch;

const BAR_WIDTH: usize = 16;

/// Rows of cells. The first `figures` columns are set right, and the last is never padded.
pub(super) fn table(f: &mut fmt::Formatter, figures: usize, rows: &[Vec<String>]) -> fmt::Result {
    let rows: Vec<Vec<_>> =
        rows.iter().map(|row| row.iter().map(|it| printable(it)).collect()).collect();
    let width = |column: usize| {
        rows.iter().filter_map(|row| Some(row.get(column)?.chars().count())).max().unwrap_or(0)
    };
    let widths: Vec<usize> = (0..rows.first().map_or(0, Vec::len)).map(width).collect();
    for row in &rows {
        let cells = row.iter().zip(&widths).enumerate().map(|(column, (cell, width))| {
            let gap = " ".repeat(width - cell.chars().count());
            if column < figures { gap + cell } else { format!("{cell}{gap}") }
        });
        writeln!(f, "{}", cells.collect::<Vec<_>>().join("  ").trim_end())?;
    }
    Ok(())
}

pub(super) fn cells<const N: usize>(cells: [&str; N]) -> Vec<String> {
    cells.map(str::to_owned).into()
}

/// A bar that is filled to `share`, in eighths of a character.
fn bar(share: f64) -> String {
    let eighths = (share.clamp(0.0, 1.0) * (8 * BAR_WIDTH) as f64).round() as usize;
    "█".repeat(eighths / 8) + ["", "▏", "▎", "▍", "▌", "▋", "▊", "▉"][eighths % 8]
}

impl Timing {
    /// The inputs, the launch and the clock.
    pub(super) fn conditions(&self) -> String {
        let inputs = self.shapes.iter().map(|(name, shape)| format!("{name} {shape:?}"));
        let launch = match self.launch {
            Launch::Graph => "replayed as a CUDA graph",
            Launch::Enqueue | Launch::Auto => "enqueued kernel by kernel",
            Launch::DebugSync => "with a wait after each layer",
        };
        let streams = (self.streams > 1).then(|| format!("on {} streams", self.streams));
        let clock = self.clock_range().map(|(low, high)| format!("at {low} to {high} MHz"));
        let runs = format!("{} runs {launch}", self.runs);
        inputs.chain([runs]).chain(streams).chain(clock).collect::<Vec<_>>().join(", ")
    }
}

impl fmt::Display for Timing {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let phases = self.phases.named().map(|(name, took)| format!("{name} {}", time(took)));
        let doubt = if self.settled { "" } else { " (the warm-up ended before the times settled)" };
        writeln!(f, "{}", printable(&self.conditions()))?;
        writeln!(f, "{}{doubt}\n", phases.collect::<Vec<_>>().join(", "))?;
        let mut rows = vec![cells(["ms", "median", "p90", "p99"])];
        for (name, it) in
            [("GPU", self.gpu), ("enqueue", self.enqueue), ("end to end", self.end_to_end)]
        {
            rows.push(
                [name.to_owned()]
                    .into_iter()
                    .chain([it.median, it.p90, it.p99].map(ms_column))
                    .collect(),
            );
        }
        table(f, 4, &rows)?;
        write!(f, "throughput  {} samples/s", units::number(self.throughput))
    }
}

impl Profile {
    pub(super) fn heading(&self) -> String {
        let built =
            self.options.get("precision").map(|precision| format!(", built for {precision}"));
        format!("TensorRT {} on {}{}", self.tensorrt, self.gpu, built.unwrap_or_default())
    }

    pub(super) fn ceilings_in_words(&self) -> String {
        let peaks = self.ceilings.flops_per_second.iter();
        let peaks =
            peaks.map(|(precision, &peak)| format!("{precision} {}", rate(Some(peak), "FLOP/s")));
        let memory = format!("memory {}", rate(self.ceilings.bytes_per_second, "B/s"));
        peaks.chain([memory]).collect::<Vec<_>>().join(", ")
    }

    /// How the layers' sum relates to a run.
    pub(super) fn sum_in_words(&self) -> String {
        let (total, reformats) = (self.time_of(|_| true), self.time_of(|layer| layer.reformat));
        format!(
            "{} layers take {}, each timed apart, which adds to it; reformats take {} of that ({}).",
            self.layers.len(),
            time(total),
            time(reformats),
            percent(ratio(reformats, total).unwrap_or(0.0)),
        )
    }
}

impl Layer {
    pub(super) const COLUMNS: [&str; 7] =
        ["median ms", "spread", "share", "FLOP/s", "B/s", "of ceiling", "precision"];

    pub(super) fn figures(&self) -> [String; 7] {
        [
            ms_column(self.time.median),
            percent(self.time.spread()),
            percent(self.share),
            rate(self.flops_per_second, ""),
            rate(self.bytes_per_second, ""),
            or_unknown(self.of_ceiling.map(percent)),
            or_unknown(self.precision),
        ]
    }
}

/// The alternate form, `{:#}`, adds TensorRT's name and the tactic of each layer, and every source.
impl fmt::Display for Profile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{}\n{}\n", printable(&self.heading()), self.timing)?;
        let slowest = self.layers.iter().map(|layer| layer.time.median).max().unwrap_or_default();
        let mut rows = vec![[cells(Layer::COLUMNS), cells(["", "layer"])].concat()];
        for layer in &self.layers {
            let most = if f.alternate() { usize::MAX } else { 6 };
            let title = match &layer.sources[..] {
                [] => layer.title(),
                sources => some_of(sources, most, " + "),
            };
            let work =
                if layer.reformat { layer.work() } else { some_of(&layer.operations, most, " + ") };
            let label = if work.is_empty() { title } else { format!("{title} ({work})") };
            let bar = bar(ratio(layer.time.median, slowest).unwrap_or(0.0));
            rows.push(layer.figures().into_iter().chain([bar, label]).collect());
            let more = [("name", Some(&layer.name)), ("tactic", layer.tactic.as_ref())];
            for (what, text) in more.into_iter().filter(|_| f.alternate()) {
                let note = text.map(|text| vec![format!("  {what}: {text}")]);
                rows.extend(note.map(|note| [cells([""; 8]), note].concat()));
            }
        }
        table(f, Layer::COLUMNS.len(), &rows)?;
        let memory =
            self.memory.named().map(|(name, bytes)| format!("{name} {}", units::bytes(bytes)));
        writeln!(f, "{}\n", self.sum_in_words())?;
        writeln!(f, "ceilings  {}\nmemory    {}", self.ceilings_in_words(), memory.join(", "))?;
        if self.findings.is_empty() {
            write!(f, "\nNo rule found anything amiss.")?;
        }
        let findings: Vec<_> = self.findings.iter().map(|finding| format!("\n{finding}")).collect();
        f.write_str(&findings.join("\n"))
    }
}
