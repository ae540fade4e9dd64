//! Draws studies as SVG: for each, the functions' times and the speed-up, on logarithmic axes.

use std::io::{self, Write};

use instr_analysis::Study;
use instr_report::text::{printable, shorten};
use instr_report::units::duration;

const PANEL: (f64, f64) = (340.0, 260.0);
const ROW_HEIGHT: f64 = 360.0;
const MARGIN: f64 = 80.0;
const LEGEND_WIDTH: f64 = 280.0;
/// Okabe and Ito's, which colour-blind readers can tell apart.
const COLOURS: [&str; 7] = ["#000000", "#d55e00", "#0072b2", "#009e73", "#e69f00", "#cc79a7", "#56b4e9"];

/// A name, and a value for each of the study's points.
type Curve = (String, Vec<f64>);

pub fn write(out: &mut dyn Write, studies: &[Study]) -> io::Result<()> {
    let has_speedup = studies.iter().any(|study| study.points[0].speedup.is_some());
    let column = MARGIN + PANEL.0 + LEGEND_WIDTH;
    let width = if has_speedup { 2.0 * column - LEGEND_WIDTH / 2.0 } else { column };
    let height = ROW_HEIGHT * studies.len() as f64;
    writeln!(
        out,
        r#"<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" font-family="sans-serif" font-size="12">
<rect width="100%" height="100%" fill="white"/>"#
    )?;
    for (row, study) in studies.iter().enumerate() {
        let top = 45.0 + ROW_HEIGHT * row as f64;
        let whole = ("whole run".to_owned(), study.points.iter().map(|point| point.span_ns as f64).collect());
        let functions = study.functions.iter().map(|growth| {
            (super::text::growth_name(growth), growth.times_ns.iter().map(|&time| time as f64).collect())
        });
        let curves: Vec<Curve> = [whole].into_iter().chain(functions).take(COLOURS.len()).collect();
        panel(out, (MARGIN, top), "Wall time", study, &curves, |time| duration(time as u64))?;
        if let Some(speedups) = study.points.iter().map(|point| point.speedup).collect() {
            let ideal = study.points.iter().map(|point| point.value / study.points[0].value).collect();
            let curves = [("measured".to_owned(), speedups), ("ideal".to_owned(), ideal)];
            panel(out, (column + MARGIN, top), "Speed-up", study, &curves, |speedup| format!("{speedup:.2}"))?;
        }
    }
    writeln!(out, "</svg>")
}

fn panel(
    out: &mut dyn Write,
    (left, top): (f64, f64),
    title: &str,
    study: &Study,
    curves: &[Curve],
    spell: fn(f64) -> String,
) -> io::Result<()> {
    const TICKS: i32 = 4;
    let values = || curves.iter().flat_map(|(_, values)| values.iter().copied());
    let high = values().fold(f64::MIN_POSITIVE, f64::max);
    let low = values().fold(high / 2.0, f64::min).max(high / 1e4);
    let (first, last) = (study.points[0].value, study.points[study.points.len() - 1].value);
    let x = |value: f64| PANEL.0 * (value / first).ln() / (last / first).ln();
    let y = |value: f64| PANEL.1 * (high / value.max(low)).ln() / (high / low).ln();
    let text = |out: &mut dyn Write, x: f64, y: f64, anchor: &str, colour: &str, words: &str| {
        let words = printable(words).replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;");
        writeln!(out, r#"<text x="{x:.1}" y="{y:.1}" text-anchor="{anchor}" fill="{colour}">{words}</text>"#)
    };
    writeln!(out, r#"<g transform="translate({left} {top})">"#)?;
    text(out, PANEL.0 / 2.0, -20.0, "middle", "black", title)?;
    text(out, PANEL.0 / 2.0, PANEL.1 + 40.0, "middle", "black", &study.parameter)?;
    for level in (0..=TICKS).map(|tick| low * (high / low).powf(f64::from(tick) / f64::from(TICKS))) {
        writeln!(out, r##"<path d="M0 {:.1}h{}" stroke="#ddd"/>"##, y(level), PANEL.0)?;
        text(out, -8.0, y(level) + 4.0, "end", "black", &spell(level))?;
    }
    for point in &study.points {
        writeln!(out, r##"<path d="M{:.1} 0v{}" stroke="#ddd"/>"##, x(point.value), PANEL.1)?;
        text(out, x(point.value), PANEL.1 + 20.0, "middle", "black", &point.value.to_string())?;
    }
    for (((name, values), colour), line) in curves.iter().zip(COLOURS).zip(0..) {
        let corners =
            study.points.iter().zip(values).map(|(point, &value)| format!("{:.1},{:.1}", x(point.value), y(value)));
        let corners = corners.collect::<Vec<_>>().join(" ");
        writeln!(out, r#"<polyline points="{corners}" fill="none" stroke="{colour}" stroke-width="2"/>"#)?;
        text(out, PANEL.0 + 16.0, 10.0 + 20.0 * f64::from(line), "start", colour, &shorten(name, 36))?;
    }
    writeln!(out, "</g>")
}
