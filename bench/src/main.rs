//! Larder beside its peers. `scripts/bench` starts the servers and runs this.

mod chart;
mod contenders;
mod fleet;
mod forum;
mod growth;
mod hot_rows;
mod latency;
mod lists;
mod load;
mod product;
mod ratios;
mod report;
mod rig;
mod shop;
mod slow_link;
mod staleness;
mod web;

use anyhow::{Result, bail, ensure};

use crate::report::Report;
use crate::rig::Rig;

#[derive(Default)]
struct Options {
    json: bool,
    chart: Option<String>,
    filters: Vec<String>,
}

impl Options {
    fn parse(arguments: &[&str]) -> Result<Self> {
        let mut options = Self::default();
        let mut arguments = arguments.iter().copied();
        while let Some(argument) = arguments.next() {
            match argument {
                "--json" => options.json = true,
                "--chart" => match arguments.next() {
                    Some(file) => options.chart = Some(file.into()),
                    None => bail!("--chart needs the name of a file"),
                },
                _ if argument.starts_with('-') => bail!("there is no option {argument}"),
                filter => options.filters.push(filter.into()),
            }
        }
        let names = ratios::SCENARIOS.iter().map(|scenario| scenario.name).chain(STUDIES);
        let names: Vec<&str> = names.chain([ALL_RATIOS]).collect();
        for filter in &options.filters {
            let is_known = names.iter().any(|name| name.contains(filter));
            ensure!(is_known, "no scenario matches `{filter}`; there are {}", names.join(", "));
        }
        Ok(options)
    }

    fn wants(&self, name: &str) -> bool {
        self.filters.is_empty() || self.filters.iter().any(|filter| name.contains(filter))
    }
}

const ALL_RATIOS: &str = "ratios";
const STUDIES: [&str; 6] = ["staleness", "latency", "slow_link", "fleet", "shop", "growth"];

#[tokio::main]
async fn main() -> Result<()> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    match arguments.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        [staleness::CHILD, who] => staleness::child(&Rig::join().await?, who).await,
        [hot_rows::CHILD] => hot_rows::child(&Rig::join().await?).await,
        [fleet::CHILD] => fleet::child(&Rig::join().await?).await,
        [growth::CHILD, who, rows] => growth::child(&Rig::join().await?, who, rows.parse()?).await,
        ref arguments => run(Options::parse(arguments)?).await,
    }
}

async fn run(options: Options) -> Result<()> {
    let rig = Rig::create().await?;
    let mut report = Report::default();
    let wanted = |name: &str| options.wants(name) || options.wants(ALL_RATIOS);
    ratios::run(&rig, wanted, &mut report).await?;
    if let Some(file) = &options.chart {
        std::fs::write(file, chart::draw(&report.ratios))?;
    }
    if options.wants("staleness") {
        staleness::run(&rig, &mut report).await?;
    }
    if options.wants("latency") {
        latency::commits(&rig).await?;
    }
    if options.wants("slow_link") {
        latency::reads_over_a_slow_link(&rig).await?;
    }
    if options.wants("fleet") {
        fleet::run(&rig).await?;
    }
    if options.wants("shop") {
        shop::run(&rig).await?;
    }
    // Last, because it leaves the table large.
    if options.wants("growth") {
        growth::run(&rig).await?;
    }
    if options.json {
        println!("{}", report.json());
    }
    ensure!(report.stale_reads.unwrap_or(0) == 0, "Larder served stale reads");
    Ok(())
}
