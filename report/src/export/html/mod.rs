//! One web page that needs no other file and no network. Its scripts and styles are in `report/page/`.

mod calls;
mod ranks;
mod timeline;

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, BufWriter, Write};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use base64::write::EncoderWriter;
use flate2::Compression;
use flate2::write::GzEncoder;
use instr_profile::{Category, Placement, Scope, Totals};
use serde::Serialize;

use super::Measure;
use super::locations::numbered;
use crate::text::xml;
use crate::{summary, units};

macro_rules! modules {
    ($($name:literal),+) => {
        [$((concat!("page/", $name), include_str!(concat!("../../../page/", $name, ".js")))),+]
    };
}

/// The page's JavaScript modules, under the names by which they import each other.
const MODULES: &[(&str, &str)] = &modules!(
    "dom",
    "findings",
    "flame",
    "functions",
    "grid",
    "main",
    "memory",
    "ranks",
    "run",
    "summary",
    "timeline",
    "units"
);
const STYLES: &str = concat!(include_str!("../../../page/page.css"), include_str!("../../../page/charts.css"));
/// It draws the heat map and the message matrix. Its licence is in its first lines.
const PLOTLY_GZIP: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/plotly.js.gz"));
/// The browser itself keeps the page from loading or sending anything.
const POLICY: &str = "default-src 'none'; script-src 'unsafe-inline' data:; style-src 'unsafe-inline'; img-src data:";

/// What the page's scripts get. `page/data.d.ts` declares the same for them.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Data<'a> {
    program: &'a str,
    run: String,
    hosts: usize,
    processes: usize,
    threads: usize,
    wall_ns: u64,
    slowdown: f64,
    coarsely_sampled: bool,
    caveats: Vec<String>,
    findings: serde_json::Value,
    categories: [&'static str; Category::ALL.len()],
    measures: Vec<MeasureData<'a>>,
    #[serde(flatten)]
    calls: calls::Calls<'a>,
    #[serde(flatten)]
    ranks: ranks::Ranks,
    timeline: Option<timeline::Lanes>,
}

#[derive(Serialize)]
struct MeasureData<'a> {
    name: &'a str,
    unit: &'static str,
}

/// Writes the page, headed by the findings of an analysis.
pub fn write(out: &mut dyn Write, totals: &Totals, findings: &[impl Serialize]) -> io::Result<()> {
    let program = summary::programs(totals);
    let address = |source| format!("data:text/javascript;base64,{}", BASE64_STANDARD.encode(source));
    let imports: BTreeMap<_, _> = MODULES.iter().map(|&(name, source)| (name, address(source))).collect();
    write!(
        out,
        r#"<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="{POLICY}">
<title>{title} · instr</title>
<style>{STYLES}</style>
<script type="importmap">{import_map}</script>
<script type="module">import "page/main";</script>
<body><p class="loading">Loading. This page needs JavaScript, and a browser from mid-2023 or later.</p>
<script type="text/plain" id="data">"#,
        title = xml(&program),
        import_map = serde_json::json!({ "imports": imports }),
    )?;
    // In base 64, no name can end the element.
    let mut encoder = EncoderWriter::new(&mut *out, &BASE64_STANDARD);
    let mut json = BufWriter::new(GzEncoder::new(&mut encoder, Compression::new(4)));
    serde_json::to_writer(&mut json, &data(totals, &program, serde_json::to_value(findings)?))?;
    json.into_inner()?.finish()?;
    writeln!(encoder.finish()?, "</script>")?;
    drop(encoder);
    if totals.threads().count() > 1 || !totals.profile.messages.is_empty() {
        writeln!(out, r#"<script type="text/plain" id="plotly">{}</script>"#, BASE64_STANDARD.encode(PLOTLY_GZIP))?;
    }
    Ok(())
}

fn data<'a>(totals: &Totals<'a>, program: &'a str, findings: serde_json::Value) -> Data<'a> {
    let (measures, processes) = (Measure::all(totals), numbered(totals));
    let describe = |measure: &Measure<'a>| MeasureData { name: measure.name, unit: units::name(measure.unit) };
    let run = totals.profile.folder.file_name().unwrap_or_default().to_string_lossy();
    Data {
        program,
        run: if totals.scope == Scope::default() { run.into() } else { format!("part of {run}") },
        hosts: totals.parts.iter().map(|part| &part.process.host).collect::<BTreeSet<_>>().len(),
        processes: totals.parts.len(),
        threads: totals.threads().count(),
        wall_ns: totals.wall_ns,
        slowdown: totals.slowdown(),
        coarsely_sampled: totals.threads().any(|thread| thread.placement == Placement::Ticked),
        caveats: summary::caveats(totals),
        findings,
        categories: Category::ALL.map(Category::name),
        measures: measures.iter().map(describe).collect(),
        calls: calls::Calls::new(totals, &measures),
        ranks: ranks::Ranks::new(totals, &measures, &processes),
        timeline: timeline::Lanes::new(totals.profile, &processes),
    }
}
