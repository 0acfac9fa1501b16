//! The ratios as an SVG bar chart, on a scale where half and double are equally far from even.

use crate::report::Ratio;

const WIDTH: f64 = 760.0;
const TOP: f64 = 70.0;
const ROW: f64 = 28.0;

/// Where a ratio of 1 lies, and how far each doubling moves from it.
const EVEN: f64 = 440.0;
const DOUBLING: f64 = 76.0;
const TICKS: [f64; 6] = [0.25, 0.5, 1.0, 2.0, 4.0, 8.0];

const STYLE: &str = "text{font:13px system-ui,sans-serif;fill:#1f2328}.note{fill:#656d76}\
    .title{font-size:15px;font-weight:600}.ahead{fill:#2f7d5b}.behind{fill:#d08a2e}\
    .grid{stroke:#d8dee4}.floor{stroke:#1f2328;stroke-width:2}";

fn x(ratio: f64) -> f64 {
    (EVEN + DOUBLING * ratio.clamp(TICKS[0], TICKS[TICKS.len() - 1]).log2()).round()
}

fn text(x: f64, y: f64, class: &str, anchor: &str, text: &str) -> String {
    format!(r#"<text x="{x}" y="{y}" class="{class}" text-anchor="{anchor}">{text}</text>"#)
}

fn upright(x: f64, top: f64, bottom: f64, class: &str) -> String {
    format!(r#"<path d="M{x} {top}V{bottom}" class="{class}"/>"#)
}

pub fn draw(ratios: &[Ratio]) -> String {
    let bottom = TOP + ROW * ratios.len() as f64;
    let height = bottom + 32.0;
    let mut parts = vec![
        format!(
            r#"<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" viewBox="0 0 {WIDTH} {height}" role="img">"#
        ),
        format!(r##"<style>{STYLE}</style><rect width="100%" height="100%" fill="#fff"/>"##),
        text(16.0, 28.0, "title", "start", "Larder's throughput over its peer's"),
        text(16.0, 48.0, "note", "start", "Right of 1× Larder is faster. A tick marks the floor."),
    ];
    for tick in TICKS {
        parts.push(upright(x(tick), TOP, bottom, "grid"));
        parts.push(text(x(tick), bottom + 18.0, "note", "middle", &format!("{tick}×")));
    }
    for (row, Ratio { scenario, median, .. }) in ratios.iter().enumerate() {
        let middle = TOP + ROW * (row as f64 + 0.5);
        let (left, length) = (x(*median).min(EVEN), (x(*median) - EVEN).abs());
        let (class, top) = (if *median < 1.0 { "behind" } else { "ahead" }, middle - 8.0);
        parts.extend([
            text(16.0, middle + 4.0, "", "start", scenario.name),
            text(140.0, middle + 4.0, "note", "start", scenario.peer),
            format!(r#"<rect x="{left}" y="{top}" width="{length}" height="16" class="{class}"/>"#),
            text(WIDTH - 16.0, middle + 4.0, "", "end", &format!("{median:.2}×")),
        ]);
        let tick = |floor| upright(x(floor), middle - 11.0, middle + 11.0, "floor");
        parts.extend(scenario.floor.map(tick));
    }
    parts.join("\n") + "\n</svg>\n"
}
