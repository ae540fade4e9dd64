//! Draws studies as SVG: for each, the functions' times and the speed-up, on logarithmic axes.

use std::io::{self, Write};

use instr_analysis::Study;
use instr_report::text::{shorten, xml};

const PANEL: (f64, f64) = (340.0, 260.0);
const ROW_HEIGHT: f64 = 390.0;
const MARGIN: f64 = 80.0;
const LEGEND_WIDTH: f64 = 280.0;
/// Okabe and Ito's, which colour-blind readers can tell apart.
const COLOURS: [&str; 7] = ["#000000", "#d55e00", "#0072b2", "#009e73", "#e69f00", "#cc79a7", "#56b4e9"];

/// The name of the one curve that is dashed, and is no measurement.
const IDEAL: &str = "ideal";

/// A name, and a value for each of the study's points.
type Curve = (String, Vec<f64>);

pub fn write(out: &mut dyn Write, studies: &[Study]) -> io::Result<()> {
    let has_speedup = studies.iter().any(|study| study.points[0].speedup.is_some());
    let column = MARGIN + PANEL.0 + LEGEND_WIDTH;
    let width = if has_speedup { 2.0 * column - LEGEND_WIDTH / 2.0 } else { column };
    let height = ROW_HEIGHT * studies.len() as f64;
    writeln!(
        out,
        r#"<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}"
 font-family="sans-serif" font-size="12">
<rect width="100%" height="100%" fill="white"/>"#
    )?;
    for (row, study) in studies.iter().enumerate() {
        let top = 70.0 + ROW_HEIGHT * row as f64;
        let (y, heading) = (top - 45.0, xml(&super::text::heading(study)));
        writeln!(out, r#"<text x="{MARGIN}" y="{y}" font-size="16" font-weight="bold">{heading}</text>"#)?;
        let whole = ("whole run".to_owned(), study.points.iter().map(|point| point.span_ns as f64).collect());
        let functions = study.functions.iter().map(|growth| {
            (super::text::growth_name(growth), growth.times_ns.iter().map(|&time| time as f64).collect())
        });
        let curves: Vec<Curve> = [whole].into_iter().chain(functions).take(COLOURS.len()).collect();
        panel(out, (MARGIN, top), "Wall time", study, &curves, round_time)?;
        if let Some(speedups) = study.points.iter().map(|point| point.speedup).collect() {
            let ideal = study.points.iter().map(|point| point.value / study.points[0].value).collect();
            let curves = [("measured".to_owned(), speedups), (IDEAL.to_owned(), ideal)];
            panel(out, (column + MARGIN, top), "Speed-up", study, &curves, |speedup| format!("{} ×", speedup as f32))?;
        }
    }
    writeln!(out, "</svg>")
}

fn round_time(time_ns: f64) -> String {
    let units = [(1e9, "s"), (1e6, "ms"), (1e3, "µs")];
    let (size, unit) = units.into_iter().find(|&(size, _)| time_ns >= size).unwrap_or((1.0, "ns"));
    format!("{} {unit}", (time_ns / size) as f32)
}

/// Of 1, 2, 5, 10 and so on, those from the last at or below `low` to the first at or above `high`.
fn levels(low: f64, high: f64) -> Vec<f64> {
    let decades = low.log10().floor() as i32..=high.log10().ceil() as i32;
    let all = Vec::from_iter(decades.flat_map(|decade| [1.0, 2.0, 5.0].map(|digit| digit * 10f64.powi(decade))));
    let first = all.iter().rposition(|&level| level <= low).unwrap_or(0);
    let last = all.iter().position(|&level| level >= high).unwrap_or(all.len() - 1);
    all[first..=last.max(first + 1)].to_vec()
}

fn panel(
    out: &mut dyn Write,
    (left, top): (f64, f64),
    title: &str,
    study: &Study,
    curves: &[Curve],
    spell: fn(f64) -> String,
) -> io::Result<()> {
    let values = || curves.iter().flat_map(|(_, values)| values.iter().copied());
    let high = values().fold(1.0, f64::max);
    let levels = levels(values().fold(high, f64::min).max(high / 1e4), high);
    let (low, high) = (levels[0], levels[levels.len() - 1]);
    let (first, last) = (study.points[0].value, study.points[study.points.len() - 1].value);
    let x = |value: f64| PANEL.0 * (value / first).ln() / (last / first).ln();
    let y = |value: f64| PANEL.1 * (high / value.max(low)).ln() / (high / low).ln();
    let text = |out: &mut dyn Write, x: f64, y: f64, anchor: &str, colour: &str, words: &str| {
        let words = xml(words);
        writeln!(out, r#"<text x="{x:.1}" y="{y:.1}" text-anchor="{anchor}" fill="{colour}">{words}</text>"#)
    };
    writeln!(out, r#"<g transform="translate({left} {top})">"#)?;
    text(out, PANEL.0 / 2.0, -14.0, "middle", "black", title)?;
    text(out, PANEL.0 / 2.0, PANEL.1 + 40.0, "middle", "black", &study.parameter)?;
    for level in levels {
        writeln!(out, r##"<path d="M0 {:.1}h{}" stroke="#ddd"/>"##, y(level), PANEL.0)?;
        text(out, -8.0, y(level) + 4.0, "end", "black", &spell(level))?;
    }
    for point in &study.points {
        writeln!(out, r##"<path d="M{:.1} 0v{}" stroke="#ddd"/>"##, x(point.value), PANEL.1)?;
        text(out, x(point.value), PANEL.1 + 20.0, "middle", "black", &point.value.to_string())?;
    }
    for (((name, values), colour), line) in curves.iter().zip(COLOURS).zip(0..) {
        let corners = || study.points.iter().zip(values).map(|(point, &value)| (x(point.value), y(value)));
        let path = Vec::from_iter(corners().map(|(x, y)| format!("{x:.1},{y:.1}"))).join(" ");
        let (dashes, key_x, key_y) =
            (if name == IDEAL { "6 4" } else { "none" }, PANEL.0 + 16.0, 20.0 * f64::from(line));
        let stroke = format!(r#"fill="none" stroke="{colour}" stroke-width="2" stroke-dasharray="{dashes}""#);
        writeln!(out, r#"<path d="M{path}M{key_x},{key_y}h18" {stroke}/>"#)?;
        for (x, y) in corners().filter(|_| name != IDEAL) {
            writeln!(out, r#"<circle cx="{x:.1}" cy="{y:.1}" r="3" fill="{colour}"/>"#)?;
        }
        text(out, key_x + 24.0, key_y + 4.0, "start", "black", &shorten(name, 34))?;
    }
    writeln!(out, "</g>")
}
