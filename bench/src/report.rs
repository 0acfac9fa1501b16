//! What the benchmark prints: Markdown tables, and one line of JSON.

use serde_json::{Map, Value};

use crate::ratios::Scenario;

#[derive(Default)]
pub struct Report {
    pub ratios: Vec<Ratio>,
    /// The share of writes, the hit rate, and the database's time for a request of each side.
    pub forum: Vec<[String; 4]>,
    /// Larder's, if they were counted.
    pub stale_reads: Option<usize>,
}

/// Larder's throughput over the peer's, across the repeats.
pub struct Ratio {
    pub scenario: &'static Scenario,
    pub median: f64,
    /// The quartiles.
    pub low: f64,
    pub high: f64,
}

impl Report {
    pub fn json(&self) -> Value {
        let rounded = |ratio: &Ratio| (ratio.median * 1000.0).round() / 1000.0;
        let ratios = self.ratios.iter().map(|ratio| (ratio.scenario.name, rounded(ratio).into()));
        let stale_reads = self.stale_reads.map(|reads| ("stale_reads", reads.into()));
        let fields = ratios.chain(stale_reads).map(|(name, value)| (name.to_owned(), value));
        fields.collect::<Map<_, _>>().into()
    }
}

pub struct Table {
    title: String,
    /// The first is the header.
    rows: Vec<Vec<String>>,
}

impl Table {
    pub fn new(title: impl Into<String>, header: &[&str]) -> Self {
        Self { title: title.into(), rows: vec![header.iter().map(|&cell| cell.into()).collect()] }
    }

    pub fn row(&mut self, cells: impl IntoIterator<Item = String>) {
        self.rows.push(cells.into_iter().collect());
    }

    /// Prints nothing if there are no rows.
    pub fn print(mut self) {
        if self.rows.len() == 1 {
            return;
        }
        let width = |at: usize| self.rows.iter().map(|row| row[at].chars().count()).max();
        let widths: Vec<usize> = (0..self.rows[0].len()).filter_map(width).collect();
        self.rows.insert(1, widths.iter().map(|&width| "-".repeat(width)).collect());
        println!("## {}\n", self.title);
        for row in &self.rows {
            let cells = row.iter().zip(&widths).map(|(cell, &width)| format!("{cell:width$}"));
            println!("| {} |", cells.collect::<Vec<_>>().join(" | "));
        }
        println!();
    }
}

/// To three figures.
fn figures(number: f64) -> String {
    let decimals = usize::from(number < 99.95) + usize::from(number < 9.995);
    format!("{number:.decimals$}")
}

pub fn count(number: f64) -> String {
    match number {
        999_500.0.. => format!("{} M", figures(number / 1e6)),
        999.5.. => format!("{} k", figures(number / 1e3)),
        _ => format!("{number:.0}"),
    }
}

pub fn time(seconds: f64) -> String {
    match seconds * 1e6 {
        micros @ 999.5.. => format!("{} ms", figures(micros / 1e3)),
        micros => format!("{} µs", figures(micros)),
    }
}
