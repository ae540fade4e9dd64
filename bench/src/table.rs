//! The table of results, printed as it grows.

/// One measurement.
pub struct Row {
    what: String,
    value: String,
    peer: String,
    /// What is asked, and whether it was met.
    target: Option<(String, bool)>,
}

impl Row {
    pub fn new(what: impl Into<String>, value: impl Into<String>) -> Self {
        Self { what: what.into(), value: value.into(), peer: String::new(), target: None }
    }

    /// What the value is to be compared with, measured in the same run.
    pub fn peer(self, peer: impl Into<String>) -> Self {
        Self { peer: peer.into(), ..self }
    }

    pub fn target(self, target: impl Into<String>, met: bool) -> Self {
        Self { target: Some((target.into(), met)), ..self }
    }
}

pub struct Table {
    all_met: bool,
}

impl Table {
    pub fn start() -> Self {
        println!("| Measurement | instr | Compared with | Target | Result |\n|---|---|---|---|---|");
        Self { all_met: true }
    }

    pub fn extend(&mut self, rows: Vec<Row>) {
        for Row { what, value, peer, target } in rows {
            let (target, verdict) = match target {
                Some((target, met)) => {
                    self.all_met &= met;
                    (target, if met { "met" } else { "**missed**" })
                }
                None => (String::new(), ""),
            };
            // A C++ operator in a function's name would end its cell.
            let cells = [what, value, peer, target].map(|cell| cell.replace('|', "\\|"));
            println!("| {} | {verdict} |", cells.join(" | "));
        }
    }

    pub fn all_met(&self) -> bool {
        self.all_met
    }
}
